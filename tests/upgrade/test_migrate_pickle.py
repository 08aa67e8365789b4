"""`migrate_pickle` converts a `Result` of 0.2.0 into one that gives the same answers.

write_release_fixture.py describes the pickles, and the answers that are stored with them.
"""

import gzip
import html
import io
import json
import pickle
import re
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from write_release_fixture import RESULT_TABLES, SERIES

import coinclusters


@pytest.fixture(scope="module")
def result_directory(release_0_2_0):
    return release_0_2_0 / "results" / "ward"


@pytest.fixture(scope="module")
def result(result_directory):
    return coinclusters.migrate_pickle(result_directory / "result.pkl")


def remove_date(text):
    return re.sub(r"as of \d{4}-\d\d-\d\d", "", text)


def assert_labels_equal(result, directory):
    assert type(result) is coinclusters.Result
    expected = pd.read_parquet(directory / "labels.parquet")["cluster_id"]
    pd.testing.assert_series_equal(result.labels, expected)


def assert_answers_equal(result, directory):
    assert_labels_equal(result, directory)
    actual_frames = {name: getattr(result, name) for name in RESULT_TABLES}
    actual_frames["predict"] = result.predict(pd.read_parquet(directory / "new_rows.parquet"))
    for name, frame in actual_frames.items():
        actual = pd.read_parquet(io.BytesIO(frame.to_parquet()))  # A null list changes to None.
        expected = pd.read_parquet(directory / f"{name}.parquet")
        pd.testing.assert_frame_equal(actual, expected, obj=name)
    expected_text = json.loads((directory / "text.json").read_text())
    assert result.notes == expected_text["notes"]
    assert remove_date(repr(result)) == remove_date(expected_text["repr"])


@pytest.mark.parametrize("name", SERIES)
def test_a_migrated_result_gives_the_released_answers(release_0_2_0, name):
    directory = release_0_2_0 / "results" / name
    result = coinclusters.migrate_pickle(directory / "result.pkl")
    assert_answers_equal(result, directory)
    predicted = result.predict(pd.read_parquet(directory / "input.parquet"))
    pd.testing.assert_series_equal(predicted["cluster_id"], result.labels)


def test_a_migrated_result_has_a_report_and_a_preview(result, tmp_path):
    page = result.report(tmp_path / "report.html").read_text(encoding="utf-8")
    for text in (page, result._repr_html_()):
        assert all(name in html.unescape(text) for name in result.clusters["name"])
    assert "dendrogram" in page


def test_a_migrated_result_pickles_again(result, result_directory, tmp_path):
    content = pickle.dumps(result)
    assert_answers_equal(pickle.loads(content), result_directory)
    (tmp_path / "current.pkl").write_bytes(content)
    assert_labels_equal(coinclusters.migrate_pickle(tmp_path / "current.pkl"), result_directory)


@pytest.mark.usefixtures("result")
def test_no_old_module_is_registered():
    assert not {"coinclusters.notebook", "coinclusters.step_results"} & sys.modules.keys()


def test_results_inside_containers_are_converted(result_directory, tmp_path):
    # The opcodes of {"results": [result, result]}, around those of the old pickle.
    old_opcodes = (result_directory / "result.pkl").read_bytes().removesuffix(pickle.STOP)
    prefix = pickle.EMPTY_DICT + pickle.UNICODE + b"results\n" + pickle.MARK
    suffix = pickle.DUP + pickle.LIST + pickle.SETITEM + pickle.STOP
    (tmp_path / "results.pkl").write_bytes(prefix + old_opcodes + suffix)
    first, second = coinclusters.migrate_pickle(tmp_path / "results.pkl")["results"]
    assert first is second
    assert_labels_equal(first, result_directory)


def test_a_compressed_old_pickle_is_converted(result_directory, tmp_path):
    path = tmp_path / "result.pkl"
    path.write_bytes(gzip.compress((result_directory / "result.pkl").read_bytes()))
    assert_labels_equal(coinclusters.migrate_pickle(str(path)), result_directory)


@pytest.mark.parametrize(
    ("dump", "suffix"),
    [(pd.to_pickle, suffix) for suffix in ("bz2", "xz", "zip")]
    + [(joblib.dump, suffix) for suffix in ("joblib", "z")],
)
def test_files_of_pandas_and_joblib_are_read(result, result_directory, tmp_path, dump, suffix):
    dump([result, np.arange(3)], tmp_path / f"result.{suffix}")
    loaded_result, array = coinclusters.migrate_pickle(tmp_path / f"result.{suffix}")
    assert_labels_equal(loaded_result, result_directory)
    assert array.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read: No such file"),
        (b"", "is not a pickled Result"),
        (b"age,spend\n30,12.5\n", "is not a pickled Result"),
        (pickle.dumps({"k": 3}), "is a pickle of a dict, and contains no Result"),
    ],
    ids=["absent", "empty", "csv", "other pickle"],
)
def test_another_file_raises_an_error_with_its_path(tmp_path, content, message):
    path = tmp_path / "result.pkl"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(coinclusters.CoinclustersError, match=re.escape(f"{path} {message}")):
        coinclusters.migrate_pickle(path)


def test_a_truncated_pickle_raises_an_error(result_directory, tmp_path):
    (tmp_path / "result.pkl").write_bytes((result_directory / "result.pkl").read_bytes()[:-1000])
    with pytest.raises(coinclusters.CoinclustersError, match="damaged"):
        coinclusters.migrate_pickle(tmp_path / "result.pkl")
