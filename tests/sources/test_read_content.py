"""Reading a file's bytes: decompression, invalid paths and the size limits."""

import gzip
import re
import subprocess
import sys
from pathlib import Path

import pytest

from coinclusters.core import limits
from coinclusters.core.errors import CoinclustersError
from coinclusters.sources.input_files import read_content

TEXT = b"id,x\n" + b"1,2\n" * 500


@pytest.mark.parametrize("content", [TEXT, gzip.compress(TEXT)], ids=["plain", "gzip"])
def test_gzip_is_detected_from_content(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    assert read_content(tmp_path / "a.csv") == TEXT


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b" \n", "is empty"),
        (gzip.compress(b""), "is empty"),
        (gzip.compress(TEXT)[:-12], "truncated"),
        (TEXT * 10, "limit of 10,000 bytes"),
        (gzip.compress(TEXT * 10), "bytes when unpacked"),
    ],
    ids=range(6),
)
def test_invalid_content_is_rejected(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10_000)
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(CoinclustersError, match=cause):
        read_content(tmp_path / "a")


def test_missing_path_and_directory_are_rejected(tmp_path):
    with pytest.raises(CoinclustersError, match="does not exist"):
        read_content(tmp_path / "absent.csv")
    with pytest.raises(CoinclustersError, match="is a directory"):
        read_content(tmp_path)


def test_reading_bytes_does_not_import_pandas():
    code = f"import sys, {read_content.__module__}; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_every_limit_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "files.md").read_text(encoding="utf-8")
    documented = re.findall(r"\| ([\d,]+)", page.partition("## Limits")[2])
    values = [value for name, value in vars(limits).items() if name.startswith("MAX_")]
    assert documented == [f"{value:,}" for value in values]
