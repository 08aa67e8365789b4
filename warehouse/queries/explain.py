"""The queries of `explain`: find a row by its key or name, and fetch its history and peers.

The report selects similar rows in the same way, in report/scripts/similar.js.
"""

import json
from difflib import SequenceMatcher
from itertools import dropwhile

from duckdb import DuckDBPyConnection

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.formatting import join_words
from coinclusters.core.quoting import quote_name
from coinclusters.datasets import find_dataset
from coinclusters.report.sentences import explain_exclusion, explain_move
from coinclusters.report.summary import (
    ClusterSummary,
    Peer,
    Record,
    RowExplanation,
    RowStatus,
    format_cluster_title,
)
from coinclusters.warehouse.queries.summary import (
    fetch_cluster_summaries,
    fetch_row_labels,
    fetch_series,
)
from coinclusters.warehouse.rows import build_rows_query
from coinclusters.warehouse.storage.published import fetch_records, fetch_value

#: The number of names that a search fetches, and the number of alternatives that it offers.
_MAX_CANDIDATES, _MAX_ALTERNATIVES = 40, 5
_MAX_TEXT_LENGTH = 100
_SIMILAR_ROW_COUNT = 5
_MAX_COMPARED_COLUMNS = 16


def fetch_row_explanation(connection: DuckDBPyConnection, run: Record, text: str) -> RowExplanation:
    """Return the explanation of one row of a series.

    Args:
        connection: The warehouse.
        run: The current run of the series.
        text: The row's key or one of its names. Case and accents are ignored.

    Raises:
        CoinclustersError: If no run of the series has such a row. The message suggests spellings.
    """
    dataset, series = find_dataset(run["dataset"]), fetch_series(connection, run)
    series = series[: [other["run_id"] for other in series].index(run["run_id"]) + 1]
    run = run | series[-1]
    if not run["key_column"]:  # A row number does not identify a row in another snapshot.
        series = series[-1:]
    matched_run, [match, *other_matches] = _find_rows(connection, series, text)
    key = match["key"]
    query = f"FROM ({build_rows_query(dataset, matched_run['snapshot_id'])}) WHERE key = ?"
    [values] = fetch_records(connection, query, key)
    history = _fetch_row_history(connection, _resolve_keys(connection, series, matched_run, values))
    clusters = {cluster.cluster_id: cluster for cluster in fetch_cluster_summaries(connection, run)}
    names = {cluster_id: cluster.name for cluster_id, cluster in clusters.items()}
    similarity_measure, peers = _find_similar_rows(connection, run, key, values)
    labels = fetch_row_labels(connection, run, (peer["key"] for peer in peers))
    return RowExplanation(
        key=key,
        label=match["label"] if run["key_column"] else f"row {key}",
        about_cluster=_describe_assignment(connection, run, key, clusters),
        values={name: value for name, value in values.items() if name != "key"},
        history=history,
        likeness=similarity_measure,
        similar=tuple(
            Peer(**peer, label=labels[peer["key"]], cluster_name=names.get(peer["cluster_id"]))
            for peer in peers
        ),
        namesakes=tuple(f"{row['label']}, with the key {row['key']}" for row in other_matches),
        credit=dataset.get_attribution(run["recipe"]),
    )


def _find_rows(
    connection: DuckDBPyConnection, series: list[Record], text: str
) -> tuple[Record, list[Record]]:
    """Return the newest run with rows that match `text`, and those rows, best match first."""
    *earlier_runs, current_run = series
    dataset = find_dataset(current_run["dataset"])
    if matches := _fetch_matches(connection, current_run, text):
        return current_run, matches
    if not dataset.alias_columns:
        # Old snapshots can be large, so search only the runs after which this key left.
        query = f"""
            SELECT previous_run_id FROM cluster_moves
            WHERE cause = 'left' AND {_normalize_sql("key")} = {_normalize_sql("?")}
        """
        run_ids = {run_id for (run_id,) in connection.execute(query, [text]).fetchall()}
        earlier_runs = [run for run in earlier_runs if run["run_id"] in run_ids]
    for run in reversed(earlier_runs):
        if matches := _fetch_matches(connection, run, text):
            return run, matches
    text = text[:_MAX_TEXT_LENGTH]
    message = f'There is no {dataset.noun} "{text}" as of {current_run["as_of"]}.'
    if not current_run["key_column"]:
        message += " The table has no key, so its rows go by number."
    if suggestions := _suggest_labels(connection, current_run, text):
        message += f" The nearest spellings: {join_words(suggestions)}."
    raise CoinclustersError(message)


def _normalize_sql(expression: str) -> str:
    return f"lower(strip_accents(trim({expression})))"


def _build_names_query(run: Record) -> str:
    """Return a query with a row for each `name` of each row. Keys have the best `preference`."""
    dataset = find_dataset(run["dataset"])
    expressions = dict.fromkeys(("key", *dataset.alias_columns, dataset.label_sql))
    return " UNION ALL ".join(
        f"""
        SELECT key, {dataset.label_sql} AS label, {dataset.prominence_sql} AS prominence,
            {expression} AS name, {index} AS preference
        FROM ({build_rows_query(dataset, run["snapshot_id"])})
        """
        for index, expression in enumerate(expressions)
    )


def _fetch_matches(connection: DuckDBPyConnection, run: Record, text: str) -> list[Record]:
    """Return the `key` and `label` of the rows with a name equal to `text`, best match first."""
    query = f"""
        SELECT key, label FROM ({_build_names_query(run)})
        WHERE {_normalize_sql("name")} = {_normalize_sql("$1")}
        ORDER BY preference, name <> $1, prominence DESC NULLS LAST,
            key NOT IN (SELECT key FROM assignments WHERE run_id = $2), key
        LIMIT {_MAX_CANDIDATES}
    """
    matches = {row["key"]: row for row in fetch_records(connection, query, text, run["run_id"])}
    return list(matches.values())[: 1 + _MAX_ALTERNATIVES]


def _suggest_labels(connection: DuckDBPyConnection, run: Record, text: str) -> list[str]:
    """Return the labels of the rows whose names are spelled most like `text`.

    DuckDB's Jaro-Winkler similarity selects the candidates, and the slower difflib ranks them.
    """
    query = f"""
        SELECT label, {_normalize_sql("name")} AS spelling, {_normalize_sql("$1")} AS term,
            greatest(jaro_winkler_similarity(spelling, term), contains(spelling, term)::INT * 0.9)
                AS similarity
        FROM ({_build_names_query(run)}) WHERE similarity > 0.65
        ORDER BY similarity DESC, prominence DESC NULLS LAST, label LIMIT {_MAX_CANDIDATES}
    """

    def score_candidate(row: Record) -> float:
        spelling, term = row["spelling"][:_MAX_TEXT_LENGTH], row["term"]
        ratio = SequenceMatcher(None, spelling, term).ratio()
        is_anagram = sorted(spelling) == sorted(term)
        return row["similarity"] + (max(ratio, 0.9) if is_anagram else ratio)

    candidates = sorted(fetch_records(connection, query, text), key=score_candidate, reverse=True)
    return list(dict.fromkeys(row["label"] for row in candidates))[:_MAX_ALTERNATIVES]


def _describe_assignment(
    connection: DuckDBPyConnection, run: Record, key: str, clusters: dict[int, ClusterSummary]
) -> tuple[str, ...]:
    """Return sentences on the cluster of row `key`, or none if `run` did not cluster it."""
    query = "FROM assignments WHERE run_id = ? AND key = ?"
    assignment = next(iter(fetch_records(connection, query, run["run_id"], key)), None)
    if assignment is None:
        return ()
    cluster, noun = clusters[assignment["cluster_id"]], find_dataset(run["dataset"]).noun
    sentences = [f"Cluster {format_cluster_title(cluster, noun)}: {cluster.sentence}"]
    if assignment["is_outlier"]:
        sentences.append("It is an outlier: it lies unusually far out in its cluster.")
    if other_id := assignment["runner_up_id"]:
        sentences.append(f"The next nearest cluster is {other_id} ({clusters[other_id].name}).")
    return tuple(sentences)


def _find_similar_rows(
    connection: DuckDBPyConnection, run: Record, key: str, values: Record
) -> tuple[str, list[Record]]:
    """Return a phrase for the measure used, and the `key` and `cluster_id` of the nearest rows."""
    dataset, run_id = find_dataset(run["dataset"]), run["run_id"]
    if dataset.peers_relation:
        query = f"""
            SELECT peer_key AS key, cluster_id, correlation FROM {dataset.peers_relation} AS peers
            LEFT JOIN assignments ON assignments.key = peer_key AND assignments.run_id = $1
            WHERE peers.key = $2 ORDER BY rank LIMIT {_SIMILAR_ROW_COUNT}
        """
        peers = fetch_records(connection, query, run_id, key)
        return "by the correlation of their daily price changes", peers
    distance_sql = " + ".join(f"coalesce((other.pc{n} - target.pc{n}) ** 2, 0)" for n in (1, 2, 3))
    # The row itself comes first, so the result is empty only if the row is not clustered.
    query = f"""
        SELECT other.key, cluster_id FROM assignments AS target
        JOIN assignments AS other USING (run_id, cluster_id)
        WHERE run_id = $1 AND target.key = $2 ORDER BY other.key <> $2, {distance_sql}, other.key
        LIMIT {_SIMILAR_ROW_COUNT + 1}
    """
    members = fetch_records(connection, query, run_id, key)
    if not members:
        return _find_similar_by_values(connection, run, values)
    measure = "the nearest in its cluster"
    if run["component_count"] > 3:
        measure += ", on the first three components"
    return measure, members[1:]


def _find_similar_by_values(
    connection: DuckDBPyConnection, run: Record, values: Record
) -> tuple[str, list[Record]]:
    """Compare an unclustered row on the features that it has. Numbers are compared by rank."""
    features = [
        feature
        for feature in json.loads(run["recipe_json"])["features"]
        if values.get(feature["column"]) is not None
    ][:_MAX_COMPARED_COLUMNS]
    if not features:
        return "", []
    distances = []
    for number, feature in enumerate(features, start=2):
        column, value = f"data.{quote_name(feature['column'])}", f"${number}"
        if feature["kind"] == "number":
            distance = f"""
                abs(rank() OVER (ORDER BY {column} NULLS LAST) - 1 + ({column} > {value})::INT
                    - count(*) FILTER ({column} < {value}) OVER ()) / (count({column}) OVER () + 1)
            """
        else:
            distance = f"(lower(trim({column}::VARCHAR)) <> lower(trim({value}::VARCHAR)))::INT"
        distances.append(f"coalesce({distance}, 1)")
    query = f"""
        SELECT key, cluster_id
        FROM ({build_rows_query(find_dataset(run["dataset"]), run["snapshot_id"])}) AS data
        JOIN assignments USING (key) WHERE assignments.run_id = $1
        ORDER BY {" + ".join(distances)}, key LIMIT {_SIMILAR_ROW_COUNT}
    """
    names = [feature["column"] for feature in features]
    nearest = fetch_records(connection, query, run["run_id"], *(values[name] for name in names))
    return f"the clustered ones nearest in {join_words(names[:4], len(names))}", nearest


def _resolve_keys(
    connection: DuckDBPyConnection, series: list[Record], matched_run: Record, values: Record
) -> list[Record]:
    """Return the runs of `series` in which a row can be identified, each with the row's `key`.

    `values` are the row's in `matched_run`. In a snapshot with a different key column, the row is
    looked up by the dataset's first alias column.
    """
    dataset, runs = find_dataset(matched_run["dataset"]), []
    for run in series:
        if dataset.alias_columns and run["key_column"] != matched_run["key_column"]:
            alias = dataset.alias_columns[0]
            rows_query = build_rows_query(dataset, run["snapshot_id"])
            query = f"SELECT min(key) FROM ({rows_query}) WHERE {alias} = ?"
            runs.append(run | {"key": fetch_value(connection, query, values[alias])})
        elif run["key_column"] or run is matched_run:
            runs.append(run | {"key": values["key"]})
    return runs


def _fetch_row_history(connection: DuckDBPyConnection, runs: list[Record]) -> tuple[RowStatus, ...]:
    """Return the status of each run's `key`, from the first of `runs` that contains the row."""
    keys = sorted({run["key"] for run in runs if run["key"] is not None})
    run_ids = [run["run_id"] for run in runs]

    def fetch_by_run_and_key(relation: str) -> dict[tuple[int, str], Record]:
        query = f"FROM {relation} WHERE key IN ? AND run_id IN ?"
        records = fetch_records(connection, query, keys, run_ids)
        return {(record["run_id"], record["key"]): record for record in records}

    assignments = fetch_by_run_and_key("assignments JOIN clusters USING (run_id, cluster_id)")
    exclusions, moves = fetch_by_run_and_key("exclusions"), fetch_by_run_and_key("cluster_moves")
    field_names, history = find_dataset(runs[-1]["dataset"]).field_names, []
    for run in runs:
        row_id, as_of, reason = (run["run_id"], run["key"]), run["as_of"], None
        if assignment := assignments.get(row_id):
            if (move := moves.get(row_id)) and move["cause"] != "entered":
                reason = explain_move(move["cause"], move["reason"])
            cluster_id, name = assignment["cluster_id"], assignment["name"]
            history.append(RowStatus(as_of, "clustered", cluster_id, name, reason))
        elif exclusion := exclusions.get(row_id):
            reason = explain_exclusion(
                exclusion["rule"], exclusion["column_name"], exclusion["value"], field_names
            )
            history.append(RowStatus(as_of, "left out", reason=reason))
        else:
            history.append(RowStatus(as_of, "absent"))
    *earlier, current = history
    return (*dropwhile(lambda entry: entry.status == "absent", earlier), current)
