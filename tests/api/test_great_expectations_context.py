"""`fit` leaves the process-wide state of Great Expectations as it was."""

import subprocess
import sys

import great_expectations as gx
import pytest
from great_expectations.data_context import project_manager, set_context
from great_expectations.exceptions import DataContextRequiredError
from support import make_blobs

import coinclusters

ROWS = make_blobs({"a": (0, 0), "b": (10, 0)}, size=10)
#: Runs in a new process, so that it also covers the imports and the first call of `fit`.
GLOBALS_SCRIPT = """
import sys
import great_expectations as gx
import pandas as pd

def list_globals():
    values = {}
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("great_expectations"):
            values[module_name] = module
            for name, value in list(vars(module).items()):
                values[module_name, name] = value
                if isinstance(value, type) and value.__module__ == module_name:
                    values |= {(module_name, name, key): item for key, item in vars(value).items()}
    return values

gx.get_context(mode="ephemeral")
before = list_globals()
import coinclusters
coinclusters.fit(pd.DataFrame({"x": [0.1, 0.2, 0.3, 5.1, 5.2, 5.3]}), k=2, method="ward")
after = list_globals()
assert len(before) > 1000
print([key for key, value in before.items() if key not in after or after[key] is not value])
"""


@pytest.fixture(autouse=True)
def _deactivate_context(monkeypatch):
    monkeypatch.setenv("GX_ANALYTICS_ENABLED", "false")
    set_context(None)
    yield
    set_context(None)


def fit_successfully_and_unsuccessfully():
    assert len(coinclusters.fit(ROWS, k=2, method="ward").clusters) == 2
    with pytest.raises(coinclusters.CoinclustersError, match="k = 199"):
        coinclusters.fit(ROWS, k=199)


def test_an_active_context_stays_active_and_unchanged():
    context = gx.get_context(mode="ephemeral")
    context.data_sources.add_pandas("user_source")
    expected_config = context.config.to_json_dict()
    fit_successfully_and_unsuccessfully()
    assert project_manager.get_current_project() is context
    assert list(context.data_sources.all()) == ["user_source"]
    assert context.suites.all() == []
    assert context.config.to_json_dict() == expected_config


def test_no_context_becomes_active():
    fit_successfully_and_unsuccessfully()
    with pytest.raises(DataContextRequiredError):
        project_manager.get_current_project()


def test_no_module_or_class_attribute_is_replaced():
    assert subprocess.check_output([sys.executable, "-c", GLOBALS_SCRIPT], text=True) == "[]\n"
