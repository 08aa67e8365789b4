"""The deployments that `serve` loads, and the examples in docs/operating.md."""

import os
import re
import shutil
import subprocess

import pytest
from support import BIN, ROOT

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.home import Home
from coinclusters.server.deployments import DeploymentOptions, load_deployments

MANUAL = (ROOT / "docs/operating.md").read_text()
[EXAMPLE] = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
BUILT_IN_NAMES = ["daily", "inbox", "manual", "segment", "market"]


def test_documented_deployment_is_added_and_all_name_their_home(tmp_path):
    Home(tmp_path).deployments.write_text(EXAMPLE)
    deployments = load_deployments(Home(tmp_path), DeploymentOptions())
    assert [deployment.name for deployment in deployments] == [*BUILT_IN_NAMES, "outlets"]
    assert {deployment.parameters["home"] for deployment in deployments} == {str(tmp_path)}


def test_only_the_same_flow_and_name_replaces_a_built_in_deployment(tmp_path):
    home = Home(tmp_path)
    for text in ("", "deployments:", EXAMPLE.replace("outlets", "segment")):
        home.deployments.write_text(text)
        assert len(load_deployments(home, DeploymentOptions())) == len(BUILT_IN_NAMES)
    home.deployments.write_text(EXAMPLE.replace("outlets", "daily"))
    assert len(load_deployments(home, DeploymentOptions())) == len(BUILT_IN_NAMES) + 1
    home.deployments.write_text(EXAMPLE + EXAMPLE.removeprefix("deployments:"))
    with pytest.raises(CoinclustersError, match="segment-table/outlets twice"):
        load_deployments(home, DeploymentOptions())


@pytest.mark.parametrize(
    ("valid", "invalid", "expected"),
    [
        ("schedules:", "schedule:", "deployments[1].schedule: there is no such field"),
        ("path:", "file:", "there is no parameter file"),
        ("path: /data/outlets.csv", "k: 3", "path"),
        ("0 7 * * 1", "mondays", "mondays"),
        ("segment_table", "nothing", "nothing"),
        ("flows.segment", "flows.lost", "No module named 'coinclusters.flows.lost'"),
        ("path: /data/outlets.csv", "as_of: 2024-02-30", "day 30 must be in range 1..29"),
        ("{cron", "[cron", "not valid YAML"),
    ],
)
def test_invalid_deployment_is_explained(tmp_path, valid, invalid, expected):
    Home(tmp_path).deployments.write_text(EXAMPLE.replace(valid, invalid))
    with pytest.raises(CoinclustersError, match=re.escape(expected)):
        load_deployments(Home(tmp_path), DeploymentOptions())


def test_vendor_is_scheduled_only_with_a_key_or_option(tmp_path, monkeypatch):
    def list_scheduled(options):
        return {
            deployment.name
            for deployment in load_deployments(Home(tmp_path), options)
            if deployment.schedules
        }

    assert list_scheduled(DeploymentOptions(cron="* * * * *")) == {"inbox"}
    monkeypatch.setenv("CRYPTOCOMPARE_API_KEY", "invented")
    assert list_scheduled(DeploymentOptions(is_market_scheduled=True)) == {
        "daily",
        "inbox",
        "market",
    }


def test_documented_systemd_unit_is_valid(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("there is no systemd-analyze on PATH")
    [unit] = re.findall(r"```ini\n(.*?)```", MANUAL, re.DOTALL)
    path = tmp_path / "coinclusters.service"
    path.write_text(re.sub(r"(?<=ExecStart=)\S+", str(BIN / "coinclusters"), unit))
    env = os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}
    result = subprocess.run(
        ["systemd-analyze", "--user", "verify", path], env=env, capture_output=True
    )
    assert result.returncode == 0, result.stderr
    assert b"coinclusters.service" not in result.stderr
