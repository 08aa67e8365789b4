"""`coinclusters.fit`, as it is used in a notebook."""

import io
import pickle
import re
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import ROOT, make_blobs

import coinclusters

CENTERS = {"a": (0, 0), "b": (10, 0), "c": (0, 10)}
TABLE_BY_PROPERTY = {
    "clusters": "clusters",
    "profiles": "cluster_profiles",
    "elbow": "elbow",
    "candidates": "candidates",
    "exclusions": "exclusions",
}


@pytest.fixture(scope="module")
def shops():
    """Three groups, on an index with repeats, and a first row without values."""
    rows = make_blobs(CENTERS, size=47).sample(frac=1, random_state=0)
    rows["kind"] = rows["id"].str[0].map({"a": "kiosk", "b": "<b>mall</b>", "c": "depot"})
    rows.iloc[0, 1:] = np.nan
    return rows.set_axis(pd.Index(np.arange(len(rows)) % 7, name="day"))


@pytest.fixture(scope="module")
def result(shops):
    return coinclusters.fit(shops)


def test_labels_are_on_the_frames_index_and_an_excluded_row_is_na(shops, result):
    assert result.labels.index.equals(shops.index)
    assert result.labels.isna().tolist() == [True] + [False] * (len(shops) - 1)
    assert len(set(zip(shops["id"].str[0][1:], result.labels[1:], strict=True))) == 3
    assert result.exclusions["key"].tolist() == [shops["id"].iloc[0]]


def test_fit_agrees_with_segment(workspace, shops, result):
    workspace.segment(workspace.write_table(shops))
    stored_ids = dict(workspace.sql("SELECT key, cluster_id FROM assignments"))
    assert dict(zip(shops["id"][1:], result.labels[1:], strict=True)) == stored_ids
    assert result.clusters["name"].tolist() == workspace.query_column(
        "SELECT name FROM clusters ORDER BY cluster_id"
    )
    with coinclusters.connect(workspace.home.directory) as warehouse:
        for name, table in TABLE_BY_PROPERTY.items():
            assert list(getattr(result, name)) == warehouse.table(table).columns
        with pytest.raises(duckdb.Error, match="read-only"):
            warehouse.execute("DELETE FROM runs")


def test_modifying_the_labels_does_not_change_the_result(result):
    labels = result.labels
    labels.iloc[0] = 1
    assert pd.isna(result.labels.iloc[0])


def test_labels_are_indexed_by_key_after_a_query(shops):
    result = coinclusters.fit(shops, query="FROM input WHERE kind <> 'depot'", k=2, method="ward")
    assert set(result.labels.index) == set(
        shops["id"][shops["kind"].isin(["kiosk", "<b>mall</b>"])]
    )
    pd.testing.assert_series_equal(result.predict(shops)["cluster_id"], result.labels)


def test_predict_reproduces_the_labels(shops, result):
    predicted = result.predict(shops[::-1])
    pd.testing.assert_series_equal(predicted["cluster_id"], result.labels[::-1])
    assert predicted["reason"].notna().sum() == 1


def test_an_unpickled_result_is_equal(shops, result, tmp_path):
    unpickled = pickle.loads(pickle.dumps(result))
    pd.testing.assert_series_equal(unpickled.labels, result.labels)
    pd.testing.assert_frame_equal(unpickled.predict(shops), result.predict(shops))
    for name in TABLE_BY_PROPERTY:
        pd.testing.assert_frame_equal(getattr(unpickled, name), getattr(result, name))
    assert (unpickled.notes, repr(unpickled)) == (result.notes, repr(result))
    assert unpickled._repr_html_() == result._repr_html_()
    expected_page = result.report(tmp_path / "expected.html").read_text()
    assert unpickled.report(tmp_path / "actual.html").read_text() == expected_page


def test_a_pickle_refers_to_no_internal_class(result):
    references = []

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            references.append(f"{module}.{name}")
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(pickle.dumps(result))).load()
    assert [name for name in references if "coinclusters" in name] == ["coinclusters.Result"]


def test_a_state_from_a_newer_version_is_rejected(result):
    state, unpickled = result.__getstate__(), object.__new__(coinclusters.Result)
    with pytest.raises(coinclusters.CoinclustersError, match="newer coinclusters, in format 99"):
        unpickled.__setstate__(state | {"version": 99})
    state["warehouse"]["migrations"].append("999_future.sql")
    unpickled.__setstate__(state)
    with pytest.raises(coinclusters.CoinclustersError, match=r"newer coinclusters.*999_future"):
        repr(unpickled)


def test_arrow_tables_and_duckdb_relations_are_accepted(shops, result):
    table = pa.Table.from_pandas(shops, preserve_index=False)
    for data in (table, duckdb.from_arrow(table)):
        labels = coinclusters.fit(data).labels
        pd.testing.assert_series_equal(labels, result.labels.reset_index(drop=True))


def test_the_input_is_not_modified(shops):
    copy = shops.copy(deep=True)
    assert len(coinclusters.fit(copy, k=2, exclude="kind", method="ward").clusters) == 2
    pd.testing.assert_frame_equal(copy, shops)


def test_the_html_has_a_plot_and_escapes_values(result, tmp_path):
    assert all(name in repr(result) for name in result.clusters["name"])
    assert "<svg" in result._repr_html_()
    for page in (result._repr_html_(), result.report(tmp_path / "page.html").read_text()):
        assert "mall" in page
        assert "<b>mall" not in page


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"k": 199}, "k = 199"), ({"columns": ["z"]}, "no column 'z'"), ({"method": "x"}, "method")],
)
def test_an_invalid_option_raises_an_error_with_its_cause(shops, options, cause):
    with pytest.raises(coinclusters.CoinclustersError, match=cause):
        coinclusters.fit(shops, **options)


def test_an_error_spells_a_parameter_as_a_keyword():
    rows = pd.DataFrame({"x": [0.5, 1.5, 9.5] * 10})
    with pytest.raises(coinclusters.CoinclustersError, match=r"Use k=3 or less\.$") as error:
        coinclusters.fit(rows, k=5, method="kmeans")
    assert "--" not in str(error.value)


def test_a_note_spells_a_parameter_as_a_keyword():
    rows = make_blobs({name: (10 * index, 0) for index, name in enumerate("abcdef")}, size=20)
    notes = coinclusters.fit(rows, k_max=2).notes
    assert any(note.endswith("Try a larger k_max=.") for note in notes)
    assert all(isinstance(note, str) and "--" not in note for note in notes)


def test_the_readme_runs_without_prefect_and_writes_only_its_page(tmp_path):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    make_blobs(CENTERS).to_csv(tmp_path / "outlets.csv", index=False)
    check = "import sys; assert 'prefect' not in sys.modules; print(frame.cluster.nunique())"
    env = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", example + check], cwd=tmp_path, env=env)
    assert output.split()[-1] == b"3"
    assert {path.name for path in tmp_path.iterdir()} == {"outlets.csv", "outlets.html"}


def test_columns_are_named_by_their_labels_or_as_in_the_command():
    values = np.random.default_rng(0).normal(size=(12, 3))
    frame = pd.DataFrame(values, columns=pd.MultiIndex.from_product([["x"], [*"abc"]]))
    for columns in ([("x", "a"), ("x", "b")], "x a,x b"):
        result = coinclusters.fit(frame, columns=columns, exclude=("x", "c"), k=2, method="ward")
        assert "Columns used: x a (number), x b (number)." in result.notes
    with pytest.raises(coinclusters.CoinclustersError, match="has 1 row"):
        coinclusters.fit(frame[:1])
