import shutil

import pytest
from release_checks import extract_archive


@pytest.fixture(scope="session")
def release_0_2_0(tmp_path_factory):
    """The unpacked release_0.2.0.tar.xz, shared by all tests. See write_release_fixture.py."""
    return extract_archive("release_0.2.0.tar.xz", tmp_path_factory.mktemp("release_0_2_0"))


@pytest.fixture
def home_0_2_0(workspace, tmp_path, release_0_2_0):
    """A copy of the data directory that 0.2.0 wrote, as the data directory of `workspace`."""
    return shutil.copytree(release_0_2_0 / "home", tmp_path / "home")
