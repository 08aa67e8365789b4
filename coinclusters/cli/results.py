"""Print the summaries of published runs, and the explanation of a row."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict

from duckdb import DuckDBPyConnection

from coinclusters.cli.query_output import print_relation
from coinclusters.core.formatting import format_value
from coinclusters.core.home import Home
from coinclusters.core.terminal import print_stdout, print_table, print_wrapped
from coinclusters.report.summary import (
    RowExplanation,
    RunSummary,
    format_changes,
    format_cluster_description,
    format_cluster_title,
    format_evidence,
    format_history,
)
from coinclusters.runs.outcomes import Outcome
from coinclusters.warehouse.queries.summary import fetch_summary, list_newest_runs
from coinclusters.warehouse.storage.published import fetch_records, open_published

_MAX_ELBOW_POINTS = 10
_SUMS_OF_SQUARES_QUERY = "SELECT totss, tot_withinss, betweenss FROM runs WHERE run_id = ?"
_ELBOW_QUERY = "SELECT k, within_ratio FROM elbow WHERE run_id = ? ORDER BY k"
_FUNNEL_QUERY = "SELECT remaining, rule FROM filter_funnel WHERE run_id = ? ORDER BY step"

_MAX_PRINTED_VALUES = 24
_CSV_COLUMNS = ("part", "as_of", "key", "label", "status", "cluster_id", "cluster_name", "reason")


def print_outcomes(home: Home, outcomes: Sequence[Outcome]) -> None:
    """Print the newest run of each series in `outcomes`, from the warehouse of `home`.

    The clusters, changes and warnings of all runs come first, and then their statistics. Recipes
    often have the same notes, changes or funnel. Each is printed once.
    """
    run_ids = [run_id for outcome in outcomes for run_id in outcome.run_ids]
    if not run_ids:
        return
    change_lines = {
        run_id: lines for outcome in outcomes for run_id, lines in outcome.change_lines.items()
    }
    printed_lines: set[str] = set()
    printed_funnels = []
    with open_published(home) as connection:
        runs = list_newest_runs(connection, run_ids)
        summaries = [fetch_summary(connection, run["run_id"]) for run in runs]
        for summary in summaries:
            _print_clusters(summary)
            changes = change_lines.get(summary.run_id) or format_changes(summary)
            _print_changes(changes, printed_lines)
            _print_notes(summary, printed_lines)
        for summary in summaries:
            _print_statistics(connection, summary)
            funnel = connection.execute(_FUNNEL_QUERY, [summary.run_id]).fetchall()
            has_filtered_rows = funnel[0][0] != funnel[-1][0]
            if has_filtered_rows and funnel not in printed_funnels:
                printed_funnels.append(funnel)
                print_table(["rows", "filter"], funnel)
    print_stdout()
    for credit in dict.fromkeys(summary.credit for summary in summaries if summary.credit):
        print_stdout(credit)
    print_stdout(f"Warehouse: {home.published}")


def print_explanation(
    connection: DuckDBPyConnection, explanation: RowExplanation, output_format: str
) -> None:
    """Print `explanation` in `output_format`: table, csv or json. `connection` writes the CSV."""
    if output_format == "json":
        _print_explanation_json(explanation)
    elif output_format == "csv":
        _print_explanation_csv(connection, explanation)
    else:
        _print_explanation_text(explanation)


def _print_clusters(summary: RunSummary) -> None:
    print_stdout()
    print_wrapped(summary.headline)
    print_wrapped(summary.status_sentence)
    print_stdout()
    for cluster in summary.clusters:
        print_wrapped(format_cluster_title(cluster, summary.noun), 2)
        print_wrapped(format_cluster_description(cluster), 5)


def _print_changes(lines: Sequence[str], printed_lines: set[str]) -> None:
    if not lines:
        return
    heading, *details = lines
    print_stdout()
    print_wrapped(heading)
    for line in details:
        if line not in printed_lines:
            printed_lines.add(line)
            print_wrapped(line, 2)


def _print_notes(summary: RunSummary, printed_lines: set[str]) -> None:
    lines = [f"Warning: {text}" for text in summary.warnings]
    lines += [f"Note: {text}" for text in summary.notes]
    new_lines = [line for line in lines if line not in printed_lines]
    printed_lines.update(new_lines)
    if new_lines:
        print_stdout()
    for line in new_lines:
        print_wrapped(line)


def _print_statistics(connection: DuckDBPyConnection, summary: RunSummary) -> None:
    print_stdout(f"\nThe evidence for {summary.title}:")
    for line in (*format_evidence(summary), summary.projection_sentence):
        print_wrapped(line, 2)
    [sums_of_squares] = fetch_records(connection, _SUMS_OF_SQUARES_QUERY, summary.run_id)
    print_stdout("  " + ", ".join(f"{name} {value:.6g}" for name, value in sums_of_squares.items()))
    # For a large k, show the part of the curve that ends just after k.
    end_index = max(_MAX_ELBOW_POINTS, len(summary.clusters) + 2)
    curve = connection.execute(_ELBOW_QUERY, [summary.run_id]).fetchall()[:end_index]
    ratios = "  ".join(f"{k}: {ratio:.3f}" for k, ratio in curve[-_MAX_ELBOW_POINTS:])
    print_stdout(f"  within/total by k: {ratios}")


def _print_explanation_json(explanation: RowExplanation) -> None:
    document: dict[str, object] = {"key": explanation.key, "label": explanation.label}
    values = {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in explanation.values.items()
    }
    document |= asdict(explanation.history[-1]) | asdict(explanation) | {"values": values}
    print_stdout(json.dumps(document, indent=2, default=str))


def _print_explanation_csv(connection: DuckDBPyConnection, explanation: RowExplanation) -> None:
    identity = {"key": explanation.key, "label": explanation.label}
    *earlier_entries, current = map(asdict, explanation.history)
    rows = [identity | current | {"part": "current"}]
    rows += [identity | entry | {"part": "history"} for entry in earlier_entries]
    rows += [
        asdict(peer) | {"part": "similar", "as_of": current["as_of"]}
        for peer in explanation.similar
    ]
    columns = [
        [None if row.get(name) is None else str(row[name]) for row in rows] for name in _CSV_COLUMNS
    ]
    query = "SELECT " + ", ".join(f"unnest(?::VARCHAR[]) AS {name}" for name in _CSV_COLUMNS)
    print_relation(connection, connection.sql(query, params=columns), "csv")


def _print_explanation_text(explanation: RowExplanation) -> None:
    current = explanation.history[-1]
    print_wrapped(f"{explanation.label} as of {current.as_of}: {current}")
    for line in explanation.about_cluster:
        print_wrapped(line, 2)

    print_stdout("\nIts last values:" if current.status == "absent" else "\nIts values:")
    values = [f"{name} {format_value(value)}" for name, value in explanation.values.items()]
    omitted_count = len(values) - _MAX_PRINTED_VALUES
    if omitted_count > 0:
        values[_MAX_PRINTED_VALUES:] = [f"and {omitted_count:,} more, which --format json gives"]
    print_wrapped("; ".join(values), 2)

    print_stdout("\nHistory:")
    for line in format_history(explanation.history):
        print_wrapped(line, 2)
    if explanation.similar:
        _print_similar_rows(explanation)
    if explanation.namesakes:
        print_stdout()
        print_wrapped(f"Also by that name: {'; '.join(explanation.namesakes)}.")
    if explanation.credit:
        print_stdout(f"\n{explanation.credit}")


def _print_similar_rows(explanation: RowExplanation) -> None:
    print_stdout(f"\nMost like it ({explanation.likeness}):")
    header = ["name", "cluster"]
    if explanation.similar[0].correlation is not None:
        header.append("correlation")
    rows = []
    for peer in explanation.similar:
        cluster = peer.cluster_id and f"{peer.cluster_id}. {peer.cluster_name}"
        rows.append([peer.label, cluster, peer.correlation][: len(header)])
    print_table(header, rows)
