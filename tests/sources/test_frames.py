"""A frame keeps its types, and gives the same table as its file."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from coinclusters.core.errors import CoinclustersError
from coinclusters.recipes.tables import TableOptions, plan_frame, plan_table_recipe
from coinclusters.sources.input_files import read_content
from coinclusters.sources.table_reader import read_frame, read_table


def test_types_are_kept_and_input_is_not_mutated():
    frame = pd.DataFrame(
        {
            0: [1.5, 2, 3, 4],
            "version": ["1.10", "1.1", "2", "2"],
            "size": pd.Categorical([*"SLML"], [*"SML"], ordered=True),
            "branch": pd.Categorical([7, 8, 7, None]),
            "mixed": [1, "2.5", None, 4.0],
            "wait": pd.to_timedelta([1, 2, 2, 3], "min"),
            "seen": pd.to_datetime(["2024-01-01", "2024-01-02"] * 2),
            "month": pd.PeriodIndex(["2024-01", "2024-02"] * 2, freq="M"),
            "n": pd.array([1, None, 1, 3], "Int8"),
            ("a", "b"): pd.arrays.SparseArray([0, 0, 1.5, 0]),
        }
    ).set_axis([5, 5, 2, 9])
    frame.insert(1, 0, [4.5, 3, 2, 1], allow_duplicates=True)
    original = frame.copy(deep=True)
    table, recipe, _ = plan_frame(frame, TableOptions())
    assert {feature.column: feature.kind[0] for feature in recipe.features} == dict(
        zip(
            ["0", "0_2", "version", "size", "branch", "mixed", "wait", "n", "a b"],
            "nncccnnnn",
            strict=True,
        )
    )
    assert recipe.features[3].order == ("S", "M", "L")
    assert table.rows["version"].tolist() == frame["version"].tolist()
    assert table.rows["wait"].tolist() == [60, 120, 120, 180]
    pd.testing.assert_frame_equal(frame, original)


def test_only_named_unique_index_is_the_key():
    frame = pd.DataFrame({"x": [1.5, 2.5]}, index=["07", "08"])
    assert list(read_frame(frame).rows) == ["key", "x"]
    assert read_frame(frame.rename_axis("till")).rows["key"].tolist() == ["07", "08"]
    assert read_frame(frame.iloc[[0, 0]].rename_axis("till")).key_column is None


def test_row_names_are_the_key_and_can_mark_a_margin():
    rng = np.random.default_rng(0)
    pivot = pd.crosstab(*rng.choice([*"abcdef"], (2, 200)), margins=True)
    pivot = pivot.rename(columns=str.upper).rename(columns={"ALL": "All"}).rename_axis(None)
    table = read_frame(pivot)
    assert (table.rows["key"].tolist(), table.margins) == ([*"abcdef"], ("All",))


def test_timestamps_become_text_and_intervals_seconds():
    query = "SELECT TIMESTAMP '2024-01-01' + to_hours(range) AS t, to_days(range) FROM range(2)"
    table = read_frame(duckdb.connect().sql(query))
    assert table.rows["t"].tolist() == ["2024-01-01", "2024-01-01 01:00:00"]
    assert (table.rows.iloc[1, -1], "seconds" in table.notes[0]) == (86_400, True)


def test_empty_row_keeps_its_number_in_frame_and_file():
    frame = pd.DataFrame({"x": [1.5, None, 3], "pet": ["cat", None, "cat"]})
    for table in (read_frame(frame), read_table(frame.to_csv(index=False).encode(), "f")):
        assert (table.rows["key"].tolist(), table.excluded_rows["key"].tolist()) == (
            ["1", "3"],
            ["2"],
        )
        assert table.row_indices.tolist() == [0, -1, 1]
    assert read_frame(frame[:2]).row_indices.tolist() == [0, -1]


def test_arrow_compatible_objects_are_read():
    relation = duckdb.connect().sql("SELECT range::HUGEINT % 2 AS n, 1.5 AS x FROM range(3)")
    for data in (relation, pa.table({"n": [0, 1, 0], "x": [1.5] * 3})):
        assert read_frame(data).rows[["n", "x"]].sum().tolist() == [1, 4.5]
    for data in (np.eye(3), pd.Series([1, 2])):
        with pytest.raises(CoinclustersError, match="not a table"):
            read_frame(data)


def test_shuffled_frame_gives_same_recipe_as_file(real_data):
    options = TableOptions(exclude="label")
    for path in sorted((real_data / "labelled" / "real").iterdir()):
        table = read_table(read_content(path), "f")
        frame_table, *plan = plan_frame(pd.read_csv(path).sample(frac=1, random_state=0), options)
        assert tuple(plan) == plan_table_recipe(table, options), path.name
        assert (frame_table.notes, len(frame_table.unreadable)) == (
            table.notes,
            len(table.unreadable),
        )
        unused_columns = set(table.rows.columns[1:]) - set(plan[0].feature_columns)
        columns = table.rows.columns
        uninformative = columns[(table.rows.nunique() < 2) | (table.rows.isna().mean() > 0.9)]
        assert unused_columns <= {"label", "SequenceName", *uninformative}, path.name
