"""`make` gets a .venv with the required Python, whatever python3 is."""

import os
import shutil
import subprocess
import sys

import pytest
from support import BIN, ROOT

VERSION = (ROOT / ".python-version").read_text().strip()


@pytest.fixture
def create_venv(tmp_path):
    """Run the script in an empty checkout. PATH has the shell's tools and `programs` alone."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / ".python-version", tmp_path)
    path = tmp_path / "bin"
    path.mkdir()
    for tool in ("cat", "dirname", "mktemp", "rm"):
        (path / tool).symlink_to(shutil.which(tool))
    write_other_python(path / "python3")

    def create_venv(programs, **env):
        for name, target in programs.items():
            (path / name).symlink_to(target)
        command = [shutil.which("sh"), tmp_path / "scripts" / "create_venv.sh"]
        env |= {"PATH": str(path), "HOME": str(tmp_path), "UV_OFFLINE": "1"}
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return create_venv


def write_other_python(path):
    """Write a program that reports version 3.99, and can create no environment."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text('#!/bin/sh\n[ "$1" = -c ] && echo 3.99\n')
    path.chmod(0o755)


def test_a_venv_of_another_version_is_replaced_and_a_right_one_is_kept(tmp_path, create_venv):
    python = tmp_path / ".venv" / "bin" / "python"
    write_other_python(python)
    assert create_venv({f"python{VERSION}": os.path.realpath(sys.executable)}).returncode == 0
    assert subprocess.check_output([python, "-V"], text=True).startswith(f"Python {VERSION}.")
    (marker := tmp_path / ".venv" / "installed").touch()
    assert create_venv({}).returncode == 0
    assert marker.exists()


def test_without_any_interpreter_the_message_names_the_version(tmp_path, create_venv):
    result = create_venv({"uv": BIN / "uv"})
    assert result.returncode == 1
    assert f"needs Python {VERSION}" in result.stderr
    assert not (tmp_path / ".venv").exists()
