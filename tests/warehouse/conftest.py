import shutil

import pytest
from stored import publish_statement

from coinclusters.core.home import Home


@pytest.fixture(scope="session")
def _template_directory(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("filled") / "home")
    statement = "CREATE TABLE t AS SELECT range AS n, hash(range) AS noise FROM range(60000)"
    publish_statement(home, statement)
    return home.directory


@pytest.fixture
def home(_template_directory, tmp_path):
    """A published warehouse with a table `t` of 60,000 rows."""
    return Home(shutil.copytree(_template_directory, tmp_path / "home"))
