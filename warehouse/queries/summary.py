"""Fetch the stored results of a run, and build its `RunSummary`."""

from collections.abc import Iterable, Sequence

from duckdb import DuckDBPyConnection, DuckDBPyRelation

from coinclusters.core.formatting import format_count
from coinclusters.core.quoting import quote_name
from coinclusters.datasets import Dataset, find_dataset
from coinclusters.report.sentences import (
    RunLabels,
    explain_component,
    explain_k,
    explain_projection,
    summarise_changes,
    summarise_cluster,
    summarise_runner_up,
    summarise_stability,
)
from coinclusters.report.summary import (
    WARNING_PREFIX,
    ClusterSummary,
    Record,
    RunChanges,
    RunSummary,
    split_notes,
)
from coinclusters.warehouse.rows import build_rows_query
from coinclusters.warehouse.storage.published import fetch_records, fetch_value

_MAX_LABEL_LENGTH = 80
#: A summary lists this many of the rows that entered, of those that left and of those that moved.
_MAX_MOVES_PER_KIND = 100


def fetch_summary(connection: DuckDBPyConnection, run_id: int) -> RunSummary:
    """Return the summary of run `run_id`, whether it was published or not."""
    [run] = fetch_records(
        connection,
        f"""
        SELECT runs.* EXCLUDE (recipe_json, model_json, versions),
            snapshots.row_count AS input_count, key_column
        FROM runs LEFT JOIN snapshots USING (snapshot_id) WHERE run_id = {run_id:d}
        """,
    )
    dataset = find_dataset(run["dataset"])
    title, message_lines = _format_title(run, dataset), (run["message"] or "").splitlines()
    if run["status"] != "published":
        return RunSummary(
            run_id=run_id,
            noun=dataset.noun,
            is_current=False,
            title=title,
            headline=f"{title}: not published.",
            status_sentence="The views stay as they were.",
            warnings=tuple(message_lines),
        )

    rows_text = format_count(run["input_count"], dataset.noun)
    if run["row_count"] != run["input_count"]:
        rows_text = f"{run['row_count']:,} of {rows_text}"
    warnings, notes = split_notes(message_lines)
    failed = fetch_run_records(connection, "validations", run_id, "AND NOT success ORDER BY rowid")
    warnings += [_describe_failed_check(run, dataset.noun, check) for check in failed]
    clusters, series = fetch_cluster_summaries(connection, run), fetch_series(connection, run)
    index = [other["run_id"] for other in series].index(run_id)
    candidates = fetch_run_records(connection, "candidates", run_id)
    elbow = fetch_run_records(connection, "elbow", run_id, "ORDER BY k")
    return RunSummary(
        run_id=run_id,
        noun=dataset.noun,
        is_current=run["is_current"],
        title=title,
        headline=f"{title}: {rows_text} in {format_count(run['k'], 'cluster')}.",
        status_sentence=_describe_status(run, dataset, series),
        warnings=tuple(dict.fromkeys(warnings)),
        notes=tuple(dict.fromkeys(notes)),
        credit=dataset.get_attribution(run["recipe"]),
        clusters=clusters,
        changes=_fetch_changes(connection, run, series[index - 1]) if index else None,
        conclusion=explain_k(run, elbow, candidates),
        runner_up=summarise_runner_up(candidates),
        stability=summarise_stability(clusters),
        projection_sentence=explain_projection(run),
        components=_fetch_component_sentences(connection, run_id),
    )


def fetch_cluster_summaries(
    connection: DuckDBPyConnection, run: Record
) -> tuple[ClusterSummary, ...]:
    """Return the clusters of `run`, in order of id. `run` must have its snapshot's `key_column`.

    Version 0.1.0 stored no sentences or typical keys. For its runs, they are derived from the
    profiles and from the rows nearest to each centre.
    """
    run_id = run["run_id"]
    clusters = fetch_clusters(connection, run_id)
    profiles: list[Record] = []
    if any(cluster["typical_keys"] is None for cluster in clusters):
        query = """
            SELECT cluster_id, min_by(key, (distance, key), 3) FROM assignments
            WHERE run_id = ? GROUP BY cluster_id
        """
        nearest_keys = dict(connection.execute(query, [run_id]).fetchall())
        clusters = [row | {"typical_keys": nearest_keys[row["cluster_id"]]} for row in clusters]
        profiles = fetch_run_records(
            connection,
            "cluster_profiles",
            run_id,
            """
            AND (statistic = 'median' OR contrast > 0)
            QUALIFY row_number() OVER (
                PARTITION BY cluster_id ORDER BY abs(contrast) DESC, column_name, category
            ) <= 2
            ORDER BY abs(contrast) DESC, column_name, category
            """,
        )
    keys = [key for cluster in clusters for key in cluster["typical_keys"]]
    labels = fetch_row_labels(connection, run, keys)
    return tuple(summarise_cluster(row, run["row_count"], labels, profiles) for row in clusters)


def fetch_clusters(connection: DuckDBPyConnection, run_id: int) -> list[Record]:
    """Return the rows of `clusters` for run `run_id`, in order of id."""
    return fetch_run_records(connection, "clusters", run_id, "ORDER BY cluster_id")


def fetch_cluster_names(connection: DuckDBPyConnection, run_id: int) -> dict[int, str]:
    """Return the name of each cluster of run `run_id`, by ascending id."""
    query = "SELECT cluster_id, name FROM clusters WHERE run_id = ? ORDER BY cluster_id"
    return dict(connection.execute(query, [run_id]).fetchall())


def list_newest_runs(connection: DuckDBPyConnection, run_ids: Sequence[int]) -> list[Record]:
    """Return the `run_id`, `dataset` and `recipe` of each series' newest published run.

    Only the runs in `run_ids` are considered.
    """
    query = """
        SELECT run_id, dataset, recipe FROM runs WHERE run_id IN ? AND status = 'published'
        QUALIFY row_number() OVER (
            PARTITION BY dataset, recipe ORDER BY as_of DESC, snapshot_id DESC, run_id DESC
        ) = 1
        ORDER BY run_id
    """
    return fetch_records(connection, query, list(run_ids)) if run_ids else []


def fetch_warnings(connection: DuckDBPyConnection, run_ids: list[int]) -> list[tuple[int, str]]:
    """Return (run id, text) for each warning and failed check of the runs in `run_ids`."""
    query = """
        SELECT run_id, line[length($2) + 1:] FROM (
            SELECT run_id, unnest(string_split(message, chr(10))) AS line FROM runs
            WHERE run_id IN $1
        ) WHERE starts_with(line, $2)
        UNION ALL
        SELECT run_id, message FROM validations
        WHERE run_id IN $1 AND NOT success AND message IS NOT NULL
        ORDER BY ALL
    """
    return connection.execute(query, [run_ids, WARNING_PREFIX]).fetchall() if run_ids else []


def fetch_row_labels(
    connection: DuckDBPyConnection, run: Record, keys: Iterable[str]
) -> dict[str, str]:
    """Return the display name for each of `keys`. `run` must have its snapshot's `key_column`."""
    dataset, keys = find_dataset(run["dataset"]), sorted(set(keys))
    if dataset.label_sql == "key" or not keys:
        prefix = "" if run["key_column"] else "row "
        return {key: prefix + key[:_MAX_LABEL_LENGTH] for key in keys}
    query = f"""
        SELECT key, left({dataset.label_sql}, {_MAX_LABEL_LENGTH})
        FROM ({build_rows_query(dataset, run["snapshot_id"])}) WHERE key IN ?
    """
    return dict(connection.execute(query, [keys]).fetchall())


def fetch_run_labels(
    connection: DuckDBPyConnection, run: Record, keys: Sequence[str] | None = None
) -> RunLabels:
    """Return the cluster names of a run, and the labels and exclusion rules of its rows.

    Args:
        connection: The warehouse.
        run: The row of `runs`, with its snapshot's `key_column`.
        keys: The rows to look up. By default these are all rows, but labels that only repeat the
            key are omitted.
    """
    run_id = run["run_id"]
    cluster_names = fetch_cluster_names(connection, run_id)
    query = """
        SELECT key, rule FROM exclusions
        WHERE run_id = $1 AND ($2::VARCHAR[] IS NULL OR key IN (SELECT unnest($2::VARCHAR[])))
    """
    exclusion_rules = dict(connection.execute(query, [run_id, keys]).fetchall())
    if keys is None and find_dataset(run["dataset"]).label_sql != "key":
        query = "SELECT list(key) FROM assignments WHERE run_id = ?"
        keys = fetch_value(connection, query, run_id)
    return RunLabels(cluster_names, fetch_row_labels(connection, run, keys or ()), exclusion_rules)


def fetch_first_moves(moves: DuckDBPyRelation) -> list[Record]:
    """Return the first rows of each `kind` in `moves`, as `summarise_changes` takes them.

    Args:
        moves: A relation with the columns of `cluster_moves`.
    """
    ranked = moves.project("*, if(cause IN ('entered', 'left'), cause, 'moved') AS kind").project(
        """
        *, count(*) OVER (PARTITION BY kind) AS total,
        row_number() OVER (PARTITION BY kind ORDER BY cause, key) AS move_number
        """
    )
    first = ranked.filter(f"move_number <= {_MAX_MOVES_PER_KIND}").order("kind, move_number")
    return [dict(zip(first.columns, row, strict=True)) for row in first.fetchall()]


def fetch_series(connection: DuckDBPyConnection, run: Record) -> list[Record]:
    """Return the published runs in the series of `run`, oldest first, with their `key_column`."""
    query = """
        SELECT run_id, dataset, snapshot_id, runs.as_of, is_current, key_column
        FROM runs JOIN snapshots USING (snapshot_id, dataset)
        WHERE dataset = ? AND recipe = ? AND status = 'published'
        ORDER BY runs.as_of, snapshot_id, run_id
    """
    return fetch_records(connection, query, run["dataset"], run["recipe"])


def fetch_run_records(
    connection: DuckDBPyConnection, table: str, run_id: int, clauses: str = ""
) -> list[Record]:
    """Return the rows of `table` for one run. The SQL in `clauses` follows `WHERE run_id = ...`."""
    return fetch_records(connection, f"FROM {table} WHERE run_id = {run_id:d} {clauses}")


def format_view_name(dataset: Dataset, recipe: str) -> str:
    """Return the name of a series' view as a user would type it: quoted only if necessary."""
    name = dataset.get_view_name(recipe)
    return name if name.isidentifier() else quote_name(name)


def _format_title(run: Record, dataset: Dataset) -> str:
    title, recipe = dataset.title, run["recipe"]
    is_recipe_implied = recipe == dataset.name or (
        recipe == dataset.default_recipe and not dataset.has_payloads
    )
    if recipe and not is_recipe_implied:
        title += f" ({recipe})"
    return f"{title} as of {run['as_of']}" if run["as_of"] else title


def _describe_status(run: Record, dataset: Dataset, series: list[Record]) -> str:
    """Return a sentence on whether `run` is the one that the view of its series shows."""
    view = format_view_name(dataset, run["recipe"])
    if run["is_current"]:
        return f"This is the current result (snapshot {run['snapshot_id']}), in the view {view}."
    sentence = f"This (snapshot {run['snapshot_id']}) is not the current result"
    if current_run := next((other for other in series if other["is_current"]), None):
        sentence += f": the view {view} shows that of {current_run['as_of']}"
    return f"{sentence}."


def _describe_failed_check(run: Record, noun: str, check: Record) -> str:
    """Return the message of `check`, and state if its counts include the excluded rows."""
    text = check["message"] or check["description"]
    is_input_check = (check["suite"], check["severity"]) == ("snapshot", "warning")
    if not is_input_check or run["row_count"] == run["input_count"]:
        return text
    input_size = format_count(run["input_count"], noun)
    return f"In the whole input of {input_size}, {text[0].lower()}{text[1:]}"


def _fetch_component_sentences(connection: DuckDBPyConnection, run_id: int) -> tuple[str, ...]:
    components = fetch_run_records(
        connection, "components", run_id, "AND component <= 3 ORDER BY component"
    )
    loadings = fetch_run_records(
        connection,
        "loadings",
        run_id,
        """
        AND component <= 3
        QUALIFY row_number() OVER (PARTITION BY component ORDER BY abs(weight) DESC, feature) <= 5
        ORDER BY abs(weight) DESC, feature
        """,
    )
    return tuple(
        explain_component(
            component, [row for row in loadings if row["component"] == component["component"]]
        )
        for component in components
    )


def _fetch_changes(connection: DuckDBPyConnection, run: Record, previous_run: Record) -> RunChanges:
    run_id = run["run_id"]
    moves = fetch_first_moves(connection.sql(f"FROM cluster_moves WHERE run_id = {run_id:d}"))
    keys = [move["key"] for move in moves]
    return summarise_changes(
        previous_run["as_of"],
        find_dataset(run["dataset"]).noun,
        fetch_run_records(connection, "cluster_lineage", run_id, "ORDER BY ALL"),
        moves,
        fetch_run_labels(connection, previous_run, keys),
        fetch_run_labels(connection, run, keys),
    )
