"""Fetch the content of the report or the notebook preview, and write the report to a file."""

import json
from collections.abc import Mapping
from pathlib import Path

from duckdb import DuckDBPyConnection

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.home import Home
from coinclusters.core.quoting import quote_name
from coinclusters.datasets import Dataset, find_dataset
from coinclusters.report.content import (
    LinkageTree,
    Merge,
    PriceData,
    RecipeComparison,
    ReportContent,
    ReportRows,
    SeriesHistory,
)
from coinclusters.report.page import render_preview, render_report
from coinclusters.report.summary import Record, RunSummary
from coinclusters.warehouse.queries.summary import (
    fetch_clusters,
    fetch_run_records,
    fetch_summary,
    format_view_name,
)
from coinclusters.warehouse.rows import build_rows_query
from coinclusters.warehouse.storage.files import atomic_write_output
from coinclusters.warehouse.storage.published import fetch_records, find_current_run, open_published

#: The number of recent runs in the Sankey diagram, and in the history of a row.
_MAX_DRAWN_RUNS, _MAX_TRACKED_RUNS = 6, 30
_MAX_LOADINGS_PER_COMPONENT = 5
_MAX_PEERS = 5
_PREVIEW_POINT_COUNT = 1500
_MIN_PREVIEW_POINTS_PER_CLUSTER = 20

#: The published runs of dataset $1 and recipe $2.
_SERIES_QUERY = """
    SELECT run_id, snapshot_id, as_of, k, row_count,
        run_id IN (SELECT run_id FROM cluster_lineage) AS is_linked,
        row_number() OVER (ORDER BY as_of, snapshot_id, run_id) AS run_number
    FROM runs WHERE dataset = $1 AND recipe = $2 AND status = 'published'
"""

#: More than `MAX_ROWS` rows never fit the page, so a sample of `_SAMPLE_SIZE` replaces them.
MAX_ROWS, _SAMPLE_SIZE = 80_000, 20_000
#: Columns are dropped to stay within `_MAX_CELLS`, but their number stays within these bounds.
_MAX_CELLS, _MIN_COLUMNS, _MAX_COLUMNS = 350_000, 8, 40
_MAX_TEXT_LENGTH = 200

#: The keys that the run before run $1 clustered, and that run $1 neither clustered nor excluded.
_DEPARTED_QUERY = """
    SELECT key FROM (FROM cluster_moves WHERE run_id = $1 AND cause = 'left')
    ANTI JOIN (FROM exclusions WHERE run_id = $1) USING (key)
"""
#: A sample of the clustered, excluded and departed rows of run $1. Each cluster is a stratum, and
#: the unclustered rows are one more. The sample has the fraction $2 of each stratum, but at least
#: $3 rows of it, and all keys in the JSON array $4.
_SAMPLE_QUERY = f"""
    WITH strata AS (
        SELECT key, cluster_id, size, distance, is_outlier, pc1, pc2, pc3
        FROM assignments JOIN clusters USING (run_id, cluster_id) WHERE run_id = $1
        UNION ALL BY NAME
        SELECT *, count(*) OVER () AS size FROM (
            SELECT key, (rule, column_name, left(value, 80)) AS exclusion
            FROM exclusions WHERE run_id = $1
            UNION ALL BY NAME {_DEPARTED_QUERY}
        )
    )
    SELECT *, CASE
        WHEN key IN (SELECT unnest(from_json($4, '["VARCHAR"]'))) THEN 0
        ELSE hash(key) % 1000003 / 1000003 * size / greatest(size * $2::DOUBLE, $3)
    END AS sample_rank
    FROM strata WHERE sample_rank < 1
"""


def fetch_report_content(connection: DuckDBPyConnection, run: Record) -> ReportContent:
    """Return everything that the report shows about `run`, the current row of `runs`."""
    dataset, run_id = find_dataset(run["dataset"]), run["run_id"]

    def fetch_table(table: str, clauses: str) -> list[Record]:
        return fetch_run_records(connection, table, run_id, clauses)

    features = json.loads(run["model_json"])["recipe"]["features"]
    feature_indices = {feature["column"]: index for index, feature in enumerate(features)}
    profiles = fetch_table(
        "cluster_profiles", "ORDER BY statistic, population_value DESC, category, cluster_id"
    )
    profiles.sort(key=lambda row: (feature_indices.get(row["column_name"], -1), row["column_name"]))
    query = "FROM snapshots WHERE snapshot_id = ?"
    [snapshot] = fetch_records(connection, query, run["snapshot_id"])
    summary = fetch_summary(connection, run_id)
    history = fetch_series_history(connection, run)
    comparison = _fetch_comparison(connection, run, dataset)
    rows = _fetch_report_rows(
        connection,
        run,
        key_column=snapshot["key_column"],
        features=list(feature_indices),
        summary=summary,
        history=history,
        other_run_id=comparison.run["run_id"] if comparison else None,
    )
    return ReportContent(
        dataset=dataset,
        run=run,
        snapshot=snapshot,
        summary=summary,
        view=format_view_name(dataset, run["recipe"]),
        features=features,
        clusters=fetch_clusters(connection, run_id),
        components=fetch_table("components", "ORDER BY component"),
        loadings=fetch_table(
            "loadings",
            f"""
            AND component <= 3 AND abs(weight) >= 0.005
            QUALIFY row_number() OVER (PARTITION BY component ORDER BY abs(weight) DESC, feature)
                <= {_MAX_LOADINGS_PER_COMPONENT}
            ORDER BY component, weight DESC, feature
            """,
        ),
        elbow=fetch_table("elbow", "ORDER BY k"),
        candidates=fetch_table(
            "candidates", "ORDER BY is_chosen DESC, score DESC, method, scale, k"
        ),
        profiles=profiles,
        funnel=fetch_table("filter_funnel", "ORDER BY step"),
        validations=fetch_table("validations", "ORDER BY rowid"),
        failed_attempt=_fetch_failed_attempt(connection, run_id),
        rows=rows,
        history=history,
        comparison=comparison,
        tree=_fetch_linkage_tree(connection, run_id),
        prices=_fetch_prices(connection, run_id, dataset) if dataset.has_prices else None,
    )


def render_run_preview(connection: DuckDBPyConnection, run: Record) -> str:
    """Return the HTML fragment that a notebook shows for `run`, with a sample of its rows."""
    query = """
        SELECT cluster_id, pc1, pc2 FROM assignments JOIN clusters USING (run_id, cluster_id)
        WHERE run_id = ? AND hash(key) % size < greatest(size * ?::DOUBLE, ?) ORDER BY key
    """
    run_id, fraction = run["run_id"], _PREVIEW_POINT_COUNT / run["row_count"]
    points = fetch_records(connection, query, run_id, fraction, _MIN_PREVIEW_POINTS_PER_CLUSTER)
    return render_preview(fetch_summary(connection, run_id), points)


def fetch_series_history(connection: DuckDBPyConnection, run: Record) -> SeriesHistory:
    """Return the history of the series to which `run` belongs."""
    series_key = (run["dataset"], run["recipe"])
    series = fetch_records(connection, f"{_SERIES_QUERY} ORDER BY run_number", *series_key)
    moves_query = """
        SELECT from_cluster_id, to_cluster_id, cause, count(*) AS row_count
        FROM cluster_moves WHERE run_id = ? GROUP BY ALL ORDER BY ALL
    """
    recent_runs = [
        recent_run
        | {
            "clusters": fetch_clusters(connection, recent_run["run_id"]),
            "moves": fetch_records(connection, moves_query, recent_run["run_id"]),
        }
        for recent_run in series[-_MAX_DRAWN_RUNS:]
    ]
    # Rows cannot be tracked further back than the last run that has no link to its predecessor.
    start = max((index for index, other in enumerate(series) if not other["is_linked"]), default=0)
    clusters = fetch_records(
        connection,
        f"""
        SELECT cluster_id, min(run_number) AS first_run, max(run_number) AS last_run,
            arg_max(name, run_number) AS name
        FROM clusters JOIN ({_SERIES_QUERY}) USING (run_id) GROUP BY cluster_id ORDER BY cluster_id
        """,
        *series_key,
    )
    return SeriesHistory(
        runs=recent_runs,
        tracked_runs=series[start:][-_MAX_TRACKED_RUNS:],
        lifespans={row["cluster_id"]: (row["first_run"], row["last_run"]) for row in clusters},
        cluster_names={row["cluster_id"]: row["name"] for row in clusters},
    )


def fetch_price_paths(connection: DuckDBPyConnection, run_id: int) -> list[Record]:
    """Return the price index of each cluster of a market run, over the run's 90 days.

    The indices start at 100, on the first day on which half of every cluster has a price. They
    cover the coins that have a price by that day. A coin keeps its last price through a gap.

    Returns:
        By `cluster_id` and `day`, the median `price_index` and the quartiles `low` and `high`.
    """
    [(source, as_of)] = connection.execute(
        "SELECT recipe, as_of FROM runs WHERE run_id = ?", (run_id,)
    ).fetchall()
    query = """
        WITH returns AS MATERIALIZED (
            SELECT key, day, previous_day, move FROM internal.clean_returns($1, $2)
            WHERE previous_day > $2::DATE - 90
        ),
        members AS (
            SELECT key, cluster_id, min(previous_day) AS first_day
            FROM assignments JOIN returns USING (key) WHERE run_id = $3 GROUP BY ALL
        ),
        period AS (
            SELECT max(median_day) AS start FROM (
                SELECT quantile_disc(first_day, 0.5) AS median_day FROM members GROUP BY cluster_id
            )
        ),
        days AS (SELECT day FROM returns UNION SELECT previous_day FROM returns),
        paths AS (
            SELECT cluster_id, day,
                100 * exp(
                    sum(if(day > start, coalesce(move, 0), 0)) OVER (PARTITION BY key ORDER BY day)
                ) AS level
            FROM members CROSS JOIN period CROSS JOIN days LEFT JOIN returns USING (key, day)
            WHERE first_day <= start AND day >= start
        )
        SELECT cluster_id, day, median(level) AS price_index,
            quantile_cont(level, 0.25) AS low, quantile_cont(level, 0.75) AS high
        FROM paths GROUP BY ALL ORDER BY cluster_id, day
    """
    return fetch_records(connection, query, source, as_of, run_id)


def write_report(
    home: Home, name: str | None = None, recipe: str | None = None, output: Path | None = None
) -> Path:
    """Write the report on a current run, and return the path of the file.

    Args:
        home: The data directory.
        name: The dataset. The default is the coins.
        recipe: The recipe of the series. The default is the dataset's.
        output: The file to write. The default is the dataset's report in the data directory.

    Raises:
        CoinclustersError: If there is no such run, or `output` cannot be written.
    """
    with open_published(home) as connection:
        run = find_current_run(connection, name, recipe)
        content = fetch_report_content(connection, run)
    path = output or (home.directory / find_dataset(run["dataset"]).report_name)
    with atomic_write_output(home, path) as temporary_path:
        temporary_path.write_text(render_report(content, is_cached=True), encoding="utf-8")
    return path


def refresh_report(home: Home, dataset: str) -> Path | None:
    """Rewrite the report of `dataset` in the data directory, for its newest result.

    Returns:
        The path of the report, or None if the dataset has no result. The report is then deleted.
    """
    with open_published(home) as connection:
        try:
            run = find_current_run(connection, dataset, is_newest=True)
        except CoinclustersError:
            (home.directory / find_dataset(dataset).report_name).unlink(missing_ok=True)
            return None
    return write_report(home, dataset, run["recipe"])


def _fetch_report_rows(
    connection: DuckDBPyConnection,
    run: Record,
    *,
    key_column: str | None,
    features: list[str],
    summary: RunSummary,
    history: SeriesHistory,
    other_run_id: int | None,
) -> ReportRows:
    """Return the rows of a run, the most prominent first.

    A sample is selected by the hash of each key, so the same warehouse always gives the same page.
    It includes every row that `summary` names. `key_column` is None if the rows are only numbered.
    The run `other_run_id`, if any, supplies `other_pc1` and `other_pc2`.
    """
    dataset = find_dataset(run["dataset"])
    input_query = build_rows_query(dataset, run["snapshot_id"])
    query = f"""
        SELECT (SELECT count(*) FROM exclusions WHERE run_id = $1), count(*)
        FROM ({_DEPARTED_QUERY})
    """
    [(excluded_count, departed_count)] = connection.execute(query, [run["run_id"]]).fetchall()
    total_count = run["row_count"] + excluded_count + departed_count
    sample_size = total_count if total_count <= MAX_ROWS else _SAMPLE_SIZE

    relation = connection.sql(input_query)
    types = dict(zip(relation.columns, (sql_type.id for sql_type in relation.types), strict=True))
    del types["key"]
    if key_column and not dataset.alias_columns:
        types.pop(key_column, None)
    axis_columns = list(
        dataset.capped_amount or sorted(_fetch_top_features(connection, run), key=features.index)
    )
    names = _select_columns(types, [*dataset.alias_columns, *axis_columns], features, sample_size)

    label_sql = dataset.label_sql if key_column else "'row ' || key"
    cells = {
        f"cell_{index}": _build_cell_sql(name, types[name]) for index, name in enumerate(names)
    }
    coordinates = ("pc1", "pc2", "pc3", "other_pc1", "other_pc2")
    cursor = connection.execute(
        f"""
        WITH sampled AS MATERIALIZED ({_SAMPLE_QUERY})
        SELECT
            key, left(coalesce(source.label, previous.label, key), {_MAX_TEXT_LENGTH}) AS label,
            cluster_id, round(distance, 3) AS distance, is_outlier, exclusion, moves, sample_rank,
            {", ".join(f"{_build_rounding_sql(name, 5)} AS {name}" for name in coordinates)},
            {", ".join(cells)}
        FROM sampled
        LEFT JOIN (
            SELECT key, {label_sql} AS label, {dataset.prominence_sql} AS prominence,
                {", ".join(f"{cell_sql} AS {alias}" for alias, cell_sql in cells.items())}
            FROM ({input_query}) SEMI JOIN sampled USING (key)
        ) AS source USING (key)
        LEFT JOIN ({_build_previous_labels_query(dataset, history)}) AS previous USING (key)
        LEFT JOIN (
            SELECT key, pc1 AS other_pc1, pc2 AS other_pc2 FROM assignments WHERE run_id = $5
        ) USING (key)
        LEFT JOIN ({_build_moves_query(history)}) USING (key)
        ORDER BY prominence DESC, cluster_id IS NULL,
            {"" if dataset.alias_columns else "try_cast(key AS DOUBLE),"} 2, key
        """,
        [
            run["run_id"],
            sample_size / total_count,
            max(sample_size // run["k"] // 10, 20),
            json.dumps(_list_named_keys(summary)),
            other_run_id,
        ],
    )
    field_names = [column[0] for column in cursor.description]
    fields = dict(zip(field_names, map(list, zip(*cursor.fetchall(), strict=True)), strict=True))
    columns = {name: fields.pop(alias) for name, alias in zip(names, cells, strict=True)}
    omitted_count = len(types) - len(names)
    return ReportRows(fields, columns, axis_columns, omitted_count, excluded_count, departed_count)


def _fetch_failed_attempt(connection: DuckDBPyConnection, run_id: int) -> Record | None:
    """Return the newest run of the same series that came after `run_id` and was not published."""
    query = """
        SELECT later.as_of, later.message FROM runs AS reported JOIN runs AS later USING (dataset)
        WHERE reported.run_id = ? AND later.run_id > reported.run_id AND later.status <> 'published'
            AND coalesce(later.recipe = reported.recipe, true)
            AND coalesce(later.as_of >= reported.as_of, true)
        ORDER BY later.run_id DESC LIMIT 1
    """
    return next(iter(fetch_records(connection, query, run_id)), None)


def _fetch_comparison(
    connection: DuckDBPyConnection, run: Record, dataset: Dataset
) -> RecipeComparison | None:
    """Compare `run` with another recipe on its snapshot: the default, else classic, else any."""
    query = """
        FROM runs WHERE snapshot_id = ? AND status = 'published' AND recipe <> ?
        ORDER BY recipe <> ?, recipe <> 'classic', run_id DESC LIMIT 1
    """
    other_runs = fetch_records(
        connection, query, run["snapshot_id"], run["recipe"], dataset.default_recipe
    )
    if not other_runs:
        return None
    [other_run] = other_runs
    query = """
        SELECT other.cluster_id AS other_id, reported.cluster_id, count(*) AS row_count
        FROM (FROM assignments WHERE run_id = ?) AS other
        LEFT JOIN (FROM assignments WHERE run_id = ?) AS reported USING (key)
        GROUP BY ALL ORDER BY other_id, row_count DESC, reported.cluster_id
    """
    overlaps = fetch_records(connection, query, other_run["run_id"], run["run_id"])
    return RecipeComparison(other_run, fetch_clusters(connection, other_run["run_id"]), overlaps)


def _fetch_linkage_tree(connection: DuckDBPyConnection, run_id: int) -> LinkageTree | None:
    query = "SELECT left_node, right_node, height FROM merges WHERE run_id = ? ORDER BY step"
    merges = [Merge(*row) for row in connection.execute(query, [run_id]).fetchall()]
    if not merges:
        return None
    query = """
        SELECT node, min(key) AS key, mode(cluster_id) AS cluster_id, count(*) AS size
        FROM assignments WHERE run_id = ? GROUP BY node
    """
    leaves = fetch_records(connection, query, run_id)
    return LinkageTree(merges, {leaf["node"]: leaf for leaf in leaves})


def _fetch_prices(connection: DuckDBPyConnection, run_id: int, dataset: Dataset) -> PriceData:
    query = f"""
        SELECT key, peer_key, round(correlation, 2) AS correlation
        FROM {dataset.peers_relation} WHERE run_id = ? AND rank <= ? ORDER BY key, rank
    """
    peers = fetch_records(connection, query, run_id, _MAX_PEERS)
    return PriceData(fetch_price_paths(connection, run_id), peers)


def _fetch_top_features(connection: DuckDBPyConnection, run: Record) -> list[str]:
    """Return the two numeric features whose medians differ most between the clusters."""
    query = """
        SELECT column_name FROM cluster_profiles JOIN clusters USING (run_id, cluster_id)
        WHERE run_id = $1 AND statistic = 'median'
            AND column_name IN (SELECT unnest(json_extract_string($2, '$.features[*].column')))
        GROUP BY column_name ORDER BY sum(size * abs(contrast)) DESC, column_name LIMIT 2
    """
    records = fetch_records(connection, query, run["run_id"], run["recipe_json"])
    return [record["column_name"] for record in records]


def _select_columns(
    types: Mapping[str, str], required: list[str], features: list[str], row_count: int
) -> list[str]:
    """Return the columns of `types` that fit the page with `row_count` rows, in input order."""
    # A text column that is not a feature often holds names, which users search for.
    text_columns = [name for name in types if types[name] == "varchar" and name not in features]
    by_priority = dict.fromkeys([*required, *text_columns[:3], *features, *types])
    max_count = min(max(_MAX_CELLS // row_count, _MIN_COLUMNS), _MAX_COLUMNS)
    selected = [name for name in by_priority if name in types][:max_count]
    return [name for name in types if name in selected]


def _list_named_keys(summary: RunSummary) -> list[str]:
    """Return the keys of the typical and the moved rows, to which the page links."""
    groups = summary.changes.move_groups if summary.changes else ()
    typical_keys = [key for cluster in summary.clusters for key in cluster.typical_keys]
    return typical_keys + [move.key for group in groups for move in group.rows]


def _build_previous_labels_query(dataset: Dataset, history: SeriesHistory) -> str:
    """Return a query for the labels in the previous snapshot, which name the departed rows."""
    if not (history.tracked_since and dataset.alias_columns):
        return "SELECT '' AS key, '' AS label LIMIT 0"
    previous_query = build_rows_query(dataset, history.tracked_runs[-2]["snapshot_id"])
    return f"SELECT key, {dataset.label_sql} AS label FROM ({previous_query})"


def _build_moves_query(history: SeriesHistory) -> str:
    """Return a query for the `moves` of each key in the CTE `sampled`, over the tracked runs."""
    if not history.tracked_since:
        return "SELECT '' AS key, NULL AS moves LIMIT 0"
    run_ids = ", ".join(f"{run['run_id']:d}" for run in history.tracked_runs)
    return f"""
        SELECT moves.key, list(
            (as_of, from_cluster_id, to_cluster_id, cause, reason, rule)
            ORDER BY as_of, snapshot_id, moves.run_id
        ) AS moves
        FROM (
            SELECT *, if(cause = 'entered', previous_run_id, run_id) AS absent_run_id
            FROM cluster_moves SEMI JOIN sampled USING (key)
            WHERE run_id IN ({run_ids}) AND previous_run_id IN ({run_ids})
        ) AS moves
        JOIN runs USING (run_id)
        LEFT JOIN (FROM exclusions WHERE run_id IN ({run_ids})) AS absent
            ON absent.run_id = absent_run_id AND absent.key = moves.key
        GROUP BY moves.key
    """


def _build_cell_sql(name: str, type_id: str) -> str:
    """Return SQL for column `name` as a number or text, at the precision that the page prints."""
    column = quote_name(name)
    if type_id.endswith(("int", "integer")):
        return column
    if type_id in ("double", "float", "decimal"):
        return f"""
            CASE
                WHEN NOT isfinite({column}) THEN NULL
                WHEN abs({column}) >= 1e6 THEN round({column}::DOUBLE)
                ELSE {_build_rounding_sql(column, 7)}
            END
        """
    return f"left({column}::VARCHAR, {_MAX_TEXT_LENGTH})"


def _build_rounding_sql(expression: str, significant_digits: int) -> str:
    return f"printf('%.{significant_digits}g', {expression}::DOUBLE)::DOUBLE"
