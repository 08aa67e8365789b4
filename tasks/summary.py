"""Summarize a flow run in Prefect: its log, a Markdown summary, and each series' tables and elbow.

The page of a flow run lists at most 200 artifacts, in random order, so their number must not grow
with the number of inputs.
"""

import base64
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import pandas as pd
from duckdb import DuckDBPyConnection
from prefect import get_run_logger
from prefect.artifacts import Artifact, ImageArtifact, MarkdownArtifact, create_markdown_artifact

from coinclusters.core.formatting import format_count
from coinclusters.core.home import Home
from coinclusters.datasets import find_dataset
from coinclusters.model.fitted_model import ClusterAssignment
from coinclusters.report.sentences import RunLabels, summarise_changes
from coinclusters.report.summary import (
    Record,
    RunChanges,
    RunSummary,
    format_changes,
    format_cluster_description,
    format_cluster_title,
    format_evidence,
    format_net_changes,
)
from coinclusters.runs.outcomes import Outcome
from coinclusters.tasks.decorator import log_user_message
from coinclusters.tracking import link_runs
from coinclusters.warehouse.history.series import load_assignment
from coinclusters.warehouse.history.statements import to_arrow
from coinclusters.warehouse.history.writing import list_recent_runs
from coinclusters.warehouse.queries.summary import (
    fetch_first_moves,
    fetch_run_labels,
    fetch_summary,
    fetch_warnings,
    list_newest_runs,
)
from coinclusters.warehouse.storage.published import fetch_records

_MAX_LIST_ITEMS = 100
_CURRENT_RUNS = """
    SELECT run_id, dataset, recipe, snapshot_id, runs.as_of, finished_at, key_column
    FROM runs JOIN snapshots USING (snapshot_id, dataset) WHERE is_current AND dataset = ?
"""
_MAX_FAILED_CHECKS = 500
#: The plot area of the elbow image, in pixels.
_LEFT, _TOP, _WIDTH, _HEIGHT = 60, 36, 470, 230
_CHECK_COLUMNS = """
    if(success, 'passed', 'failed (' || severity || ')') AS result, suite, description AS "check",
    coalesce(column_name, '') AS "column", coalesce(message, '') AS detail
"""
_TABLE_QUERIES = {
    "funnel": "SELECT step, rule, remaining FROM filter_funnel WHERE run_id = ? ORDER BY step",
    "validation": f"""
        SELECT {_CHECK_COLUMNS} FROM validations WHERE run_id = ? ORDER BY success, rowid
    """,
    "clusters": """
        SELECT cluster_id, name, size, stability, rule, rule_precision, rule_recall
        FROM clusters WHERE run_id = ? ORDER BY cluster_id
    """,
}


@dataclass(frozen=True)
class Baseline:
    """The result of a series that was current before a flow run.

    Stored links join consecutive runs only. A flow run can add many runs, and can replace or
    remove the current one, so that run is loaded before anything is written.
    """

    run: Record
    assignment: ClusterAssignment
    labels: RunLabels


@dataclass(frozen=True)
class InitialState:
    """What a flow run records before it writes to a dataset.

    Attributes:
        start_time: The time in UTC. Runs that are stored later belong to this flow run.
        baselines: The current results, by recipe name.
        report_link: It is resolved early, since `serve` removes its address as it shuts down.
    """

    start_time: datetime
    baselines: Mapping[str, Baseline]
    report_link: str


@dataclass(frozen=True)
class FlowSummary:
    """Everything that Prefect shows about a flow run.

    Attributes:
        outcomes: The outcome of each input.
        summaries: By dataset, the summary of the newest run of each series.
        change_lines: By run id, what changed since the baseline of its series.
        warnings: The warnings of all other runs.
        artifacts: The tables and images, not yet created.
        report_link: The target of the link to the report.
    """

    outcomes: list[Outcome]
    summaries: dict[str, list[RunSummary]]
    change_lines: dict[int, list[str]]
    warnings: list[str]
    artifacts: list[Artifact]
    report_link: str


def load_baselines(connection: DuckDBPyConnection, dataset: str) -> dict[str, Baseline]:
    """Return the current result of each series of `dataset`, by recipe name."""
    return {
        run["recipe"]: Baseline(
            run, load_assignment(connection, run["run_id"]), fetch_run_labels(connection, run)
        )
        for run in fetch_records(connection, _CURRENT_RUNS, dataset)
    }


def fetch_flow_summary(
    connection: DuckDBPyConnection, outcomes: Sequence[Outcome], initial_state: InitialState
) -> FlowSummary:
    """Query what the flow run that began in `initial_state` has stored for its `outcomes`."""
    sources = {run_id: outcome.source for outcome in outcomes for run_id in outcome.run_ids}
    failed_sources = {
        run_id: outcome.source for outcome in outcomes for run_id in outcome.failed_run_ids
    }
    recent_runs = [
        run | {"source": run["source"] or failed_sources.get(run["run_id"], "an unusable input")}
        for run in list_recent_runs(connection, initial_state.start_time)
    ]
    changed_recipes = {run["recipe"] for run in recent_runs if run["status"] == "published"}
    summaries: dict[str, list[RunSummary]] = {}
    change_lines = {}
    newest_runs = list_newest_runs(connection, list(sources))
    for run in newest_runs:
        summary = fetch_summary(connection, run["run_id"])
        summaries.setdefault(run["dataset"], []).append(summary)
        baseline = initial_state.baselines.get(run["recipe"])
        if baseline and run["recipe"] in changed_recipes:
            net_changes = _compare_with_baseline(connection, baseline)
            change_lines[run["run_id"]] = format_net_changes(summary, net_changes)

    newest_ids = [run["run_id"] for run in newest_runs]
    earlier_ids = [run_id for run_id in sources if run_id not in newest_ids]
    warnings = dict.fromkeys(
        f"{sources[run_id]}: {text}" for run_id, text in fetch_warnings(connection, earlier_ids)
    )
    return FlowSummary(
        outcomes=[_add_change_lines(outcome, change_lines) for outcome in outcomes],
        summaries=summaries,
        change_lines=change_lines,
        warnings=list(warnings),
        artifacts=_build_artifacts(connection, recent_runs, newest_ids),
        report_link=initial_state.report_link,
    )


def record_flow_summary(
    home: Home, flow_summary: FlowSummary, *, is_interrupted: bool = False
) -> None:
    """Create the artifacts and write the log: first the failures, then the results and inputs."""
    for artifact in flow_summary.artifacts:
        artifact.create()
    outcomes, datasets = flow_summary.outcomes, flow_summary.summaries
    headlines = [summary.headline for summaries in datasets.values() for summary in summaries]
    blocks = []
    if is_interrupted:
        headlines.insert(0, _describe_interruption(outcomes))
        log_user_message(headlines[0], level=logging.WARNING)
        blocks.append(f"**{headlines[0]}**")
    failures = [
        f"{outcome}. {' '.join(outcome.failures)}" for outcome in outcomes if outcome.failures
    ]
    blocks += _format_list("Not published", failures)
    for text in flow_summary.warnings:
        _log_line(text, logging.WARNING)
    for dataset, summaries in datasets.items():
        blocks.append(_format_report_link(home, dataset, flow_summary.report_link))
        for summary in summaries:
            change_lines = flow_summary.change_lines.get(summary.run_id) or format_changes(summary)
            blocks += _format_summary(summary, change_lines)
            _log_summary(summary, change_lines)
    successes = [f"{outcome}." for outcome in outcomes if not outcome.failures]
    blocks += _format_list("Inputs", successes)
    blocks += _format_list("Warnings on the earlier inputs", flow_summary.warnings)
    create_markdown_artifact(
        "\n\n".join(blocks),
        key=_make_artifact_key(" ".join(datasets) or "run", "summary"),
        description=_escape_markdown(headlines[0] if headlines else str(outcomes[0])),
    )


def _compare_with_baseline(connection: DuckDBPyConnection, baseline: Baseline) -> RunChanges:
    dataset = find_dataset(baseline.run["dataset"])
    query = f"{_CURRENT_RUNS} AND recipe = ?"
    [run] = fetch_records(connection, query, dataset.name, baseline.run["recipe"])
    current = load_assignment(connection, run["run_id"])
    lineage: list[Record] = []
    moves: list[Record] = []
    if link := link_runs(baseline.assignment, current, dataset.fallback_key):
        id_types = dict.fromkeys(("from_cluster_id", "to_cluster_id"), "Int64")
        lineage = to_arrow(link.lineage.astype(id_types)).to_pylist()
        moves = fetch_first_moves(connection.from_arrow(to_arrow(link.moves.astype(id_types))))
    labels = fetch_run_labels(connection, run, [move["key"] for move in moves])
    since = baseline.run["as_of"]
    return summarise_changes(since, dataset.noun, lineage, moves, baseline.labels, labels)


def _add_change_lines(outcome: Outcome, change_lines: Mapping[int, list[str]]) -> Outcome:
    run_ids = [run_id for run_id in outcome.run_ids if run_id in change_lines]
    return replace(outcome, change_lines={run_id: change_lines[run_id] for run_id in run_ids})


def _describe_interruption(outcomes: Sequence[Outcome]) -> str:
    published_count = sum(bool(outcome.run_ids) or not outcome.failures for outcome in outcomes)
    published = format_count(published_count, "input") if published_count else "nothing"
    return (
        f"Cut short: this run was cancelled or interrupted, and published {published}. "
        "Run it again to finish the job."
    )


def _format_report_link(home: Home, dataset: str, link: str) -> str:
    path_text = ""
    if link.startswith("file:"):  # A browser does not follow such a link from a web page.
        path_text = _escape_markdown(f" ({home.directory / find_dataset(dataset).report_name})")
    return (
        f"**[Open the latest report](<{link}>)**{path_text}. It shows the result that is current "
        "now, which may be newer than this summary."
    )


def _format_summary(summary: RunSummary, change_lines: list[str]) -> list[str]:
    blocks = [
        f"### {_escape_markdown(summary.headline)}",
        _escape_markdown(summary.status_sentence),
    ]
    blocks += [f"**Warning:** {_escape_markdown(text)}" for text in summary.warnings]
    for cluster in summary.clusters:
        title = _escape_markdown(format_cluster_title(cluster, summary.noun))
        blocks.append(f"**{title}**  \n{_escape_markdown(format_cluster_description(cluster))}")
    blocks += _format_list("What changed", change_lines or ["This is the first run of its series."])
    blocks += _format_list("Why these clusters", format_evidence(summary))
    return blocks + _format_list("Notes", [*summary.notes, *filter(None, [summary.credit])])


def _format_list(heading: str, lines: list[str]) -> list[str]:
    if not lines:
        return []
    if (omitted_count := len(lines) - _MAX_LIST_ITEMS) > 0:
        lines = [*lines[:_MAX_LIST_ITEMS], f"And {omitted_count:,} more, which the log has."]
    return [f"#### {heading}", "\n".join(f"- {_escape_markdown(line)}" for line in lines)]


def _log_summary(summary: RunSummary, change_lines: list[str]) -> None:
    _log_line(f"{summary.headline} {summary.status_sentence}")
    for cluster in summary.clusters:
        title = format_cluster_title(cluster, summary.noun)
        _log_line(f"Cluster {title}: {format_cluster_description(cluster)}")
    for text in (" ".join(change_lines), " ".join(format_evidence(summary)), *summary.notes):
        if text:
            _log_line(text)
    for text in summary.warnings:
        _log_line(text, logging.WARNING)


def _log_line(text: str, level: int = logging.INFO) -> None:
    """Log to Prefect alone: a command prints its own summary once the flow has ended."""
    get_run_logger().log(level, "%s", text)


def _build_artifacts(
    connection: DuckDBPyConnection, runs: Sequence[Record], summarized_ids: Collection[int]
) -> list[Artifact]:
    """Return up to four artifacts for each series in `runs`, and one for all the failed runs.

    A series is represented by its run in `summarized_ids`, or else by its last failed run.
    """
    failed_runs = [run for run in runs if run["status"] != "published"]
    summarized_runs = [run for run in runs if run["run_id"] in summarized_ids]
    by_recipe = {run["recipe"]: run for run in failed_runs + summarized_runs}
    artifacts = []
    for run in by_recipe.values():
        artifacts += _build_run_artifacts(connection, run)
    return artifacts + _build_failure_artifacts(connection, failed_runs)


def _make_artifact_key(subject: str, kind: str) -> str:
    """Return the key `subject-kind`, reduced to the characters that Prefect allows."""
    slug = re.sub(r"[^a-z0-9]+", "-", subject.lower()).strip("-")[:150] or "table"
    return f"{slug}-{kind}"


def _build_run_artifacts(connection: DuckDBPyConnection, run: Record) -> list[Artifact]:
    series = " ".join(filter(None, (run["dataset"], run["recipe"])))
    description = _escape_markdown(f"{series}, from {_format_input_name(run)}")
    artifacts: list[Artifact] = []
    for name, query in _TABLE_QUERIES.items():
        if len(table := connection.execute(query, [run["run_id"]]).df()):
            markdown, key = _format_table(table.round(2)), _make_artifact_key(series, name)
            artifacts.append(MarkdownArtifact(markdown=markdown, key=key, description=description))
    if run["status"] == "published":
        curve = connection.execute("FROM elbow WHERE run_id = ? ORDER BY k", [run["run_id"]]).df()
        image = base64.b64encode(_draw_elbow(curve, run["k"]).encode()).decode()
        url, key = f"data:image/svg+xml;base64,{image}", _make_artifact_key(series, "elbow")
        artifacts.append(ImageArtifact(image_url=url, key=key, description=description))
    return artifacts


def _build_failure_artifacts(
    connection: DuckDBPyConnection, runs: Sequence[Record]
) -> list[Artifact]:
    inputs = {run["run_id"]: _format_input_name(run) for run in runs}
    query = f"""
        SELECT run_id, {_CHECK_COLUMNS} FROM validations
        WHERE run_id IN ? AND NOT success ORDER BY severity, run_id, rowid
    """
    if not runs or (checks := connection.execute(query, [list(inputs)]).df()).empty:
        return []
    checks.insert(1, "input", checks["run_id"].map(inputs))
    markdown = (
        f"{_format_table(checks.head(_MAX_FAILED_CHECKS))}\n\n"
        f"This lists {min(len(checks), _MAX_FAILED_CHECKS):,} of {len(checks):,} failed checks. "
        "The warehouse has every check of each run: "
        f"`SELECT * FROM validations WHERE run_id = {runs[0]['run_id']}`."
    )
    key = _make_artifact_key(runs[0]["dataset"], "failed-validation")
    description = "The failed checks of the inputs that were not published"
    return [MarkdownArtifact(markdown=markdown, key=key, description=description)]


def _format_input_name(run: Record) -> str:
    return run["source"] + (f" ({run['as_of']})" if run["as_of"] else "")


def _format_table(table: pd.DataFrame) -> str:
    lines = [list(table.columns), ["---"] * len(table.columns)]
    lines += [
        [_escape_markdown(str(cell)) for cell in row] for row in table.itertuples(index=False)
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _draw_elbow(curve: pd.DataFrame, chosen_k: int) -> str:
    """Return the elbow as SVG. The UI shows only images, and Plotly needs a browser for one."""
    max_k = max(len(curve), 2)
    positions = {
        row.k: (_LEFT + _WIDTH * (row.k - 1) / (max_k - 1), _TOP + _HEIGHT * (1 - row.within_ratio))
        for row in curve.itertuples()
    }
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in positions.values())
    elements = [
        f'<path d="M{_LEFT} {y}h{_WIDTH}" stroke="#ddd"/>'
        f'<text x="35" y="{y + 4}">{share:.0%}</text>'
        for share in (0, 0.25, 0.5, 0.75, 1)
        for y in [_TOP + _HEIGHT * (1 - share)]
    ]
    elements.append(f'<polyline points="{line}" fill="none" stroke="#0072b2" stroke-width="2"/>')
    for k, (x, y) in positions.items():
        radius, color = (7, "#d55e00") if k == chosen_k else (3, "#0072b2")
        elements.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{color}"/>')
        if k % (max_k // 16 + 1) == 0:
            elements.append(f'<text x="{x:.1f}" y="{_TOP + _HEIGHT + 22}">{k}</text>')
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" width="560" height="300" font-size="13" '
        'font-family="sans-serif" text-anchor="middle"><rect width="560" height="300" fill="#fff"/>'
        f'<text x="280" y="20">Within / total sum of squares by k (chosen: {chosen_k})</text>'
        f"{''.join(elements)}</svg>"
    )


def _escape_markdown(text: str) -> str:
    """Write each character that Markdown or HTML could act on as an entity."""
    text = re.sub(r"[\x00-\x1f\x7f]", " ", text)
    # The UI makes a link of anything like an address, unless an invisible joiner breaks it up.
    text = re.sub(r"(?i)(?=://|@|(?<=www)\.)", "\u2060", text)
    return re.sub(r"[\\`*\[\]<>&|~#$]|\b_|_\b", lambda match: f"&#{ord(match[0])};", text)
