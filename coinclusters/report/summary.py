"""The summary of a run and the explanation of a row, for the terminal, Prefect UI and report.

All strings are plain text. The code that displays them must escape them. The field names of
`RowExplanation`, `RowStatus` and `Peer` are keys of `explain --format json`, and must not change.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import groupby
from typing import Any

from coinclusters.core.formatting import format_count, format_share, join_words

#: A row of a query result, by column name.
Record = dict[str, Any]
#: The prefix that marks a line of `runs.message` as a warning.
WARNING_PREFIX = "Warning: "


@dataclass(frozen=True)
class ClusterSummary:
    """One cluster of a run.

    Attributes:
        name: The user's label if there is one, and otherwise `derived_name`.
        derived_name: The name that was generated from the cluster's profile.
        share: Its fraction of the clustered rows.
        sentence: What distinguishes it from the other clusters.
        typical_keys: The keys of its most typical rows.
        typical_labels: The display names of those rows.
        stability: Its overlap with the best match under resampling, or None if not measured.
        stability_grade: "stable", "fair", "unstable" or "not measured".
        stability_sentence: What that grade means.
    """

    cluster_id: int
    name: str
    derived_name: str
    size: int
    share: float
    sentence: str
    typical_keys: tuple[str, ...]
    typical_labels: tuple[str, ...]
    stability: float | None
    stability_grade: str
    stability_sentence: str


@dataclass(frozen=True)
class RowMove:
    """A row that changed cluster, entered (no `from_cluster_id`) or left (no `to_cluster_id`)."""

    key: str
    label: str
    from_cluster_id: int | None
    to_cluster_id: int | None
    reason: str


@dataclass(frozen=True)
class MoveGroup:
    """The rows that entered, or that left, or that changed cluster.

    Attributes:
        count: The number of such rows.
        rows: The first of them.
        sentence: A sentence that names the first few, with their reasons.
    """

    count: int
    rows: tuple[RowMove, ...]
    sentence: str


@dataclass(frozen=True)
class RunChanges:
    """The differences between a run and an earlier run of its series.

    Attributes:
        since: The date of the earlier run.
        is_linked: Whether the rows of the two runs could be matched by key.
        headline: A sentence with the number of rows in each group of moves.
        events: A sentence for each cluster that is new, split, merged or ended.
    """

    since: date
    is_linked: bool
    headline: str
    events: tuple[str, ...]
    entered: MoveGroup
    left: MoveGroup
    moved: MoveGroup

    @property
    def move_groups(self) -> tuple[MoveGroup, ...]:
        """The rows that entered, left and changed cluster."""
        return (self.entered, self.left, self.moved)

    @property
    def details(self) -> tuple[str, ...]:
        """The sentences that follow the headline: the events, then the moves."""
        return (*self.events, *(group.sentence for group in self.move_groups if group.count))


@dataclass(frozen=True)
class RunnerUp:
    """The best candidate that was not selected.

    Attributes:
        title: A sentence with its method and number of clusters.
        sentence: The title, followed by the first few of `clusters`.
        clusters: The (name, size) of each of its clusters, if they were stored.
    """

    title: str
    sentence: str
    clusters: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class RunSummary:
    """A run in sentences. An unpublished run has no clusters, and its error in `warnings`.

    Attributes:
        noun: The dataset's word for a row, such as "coin".
        title: The series and the snapshot's date.
        headline: The title, with the numbers of rows and clusters.
        status_sentence: A sentence on whether the views show this run.
        credit: The attribution that the data's source requires, if any.
        changes: The changes since the previous run, or None for the first run of a series.
        conclusion: The evidence for the number of clusters.
        stability: A sentence on the stability of all clusters.
        projection_sentence: A sentence on how much of the variance the components keep.
        components: A sentence on each of the first three components.
    """

    run_id: int
    noun: str
    is_current: bool
    title: str
    headline: str
    status_sentence: str
    warnings: tuple[str, ...]
    notes: tuple[str, ...] = ()
    credit: str | None = None
    clusters: tuple[ClusterSummary, ...] = ()
    changes: RunChanges | None = None
    conclusion: str = ""
    runner_up: RunnerUp | None = None
    stability: str = ""
    projection_sentence: str = ""
    components: tuple[str, ...] = ()


@dataclass(frozen=True)
class RowStatus:
    """The status of a row in one run. `str` gives it as a sentence.

    Attributes:
        status: "clustered", "left out" or "absent".
        reason: Why the row was excluded, or why it changed cluster.
    """

    as_of: date
    status: str
    cluster_id: int | None = None
    cluster_name: str | None = None
    reason: str | None = None

    def __str__(self) -> str:
        if self.status == "clustered":
            reason = f" It moved here: {self.reason}." if self.reason else ""
            return f"In cluster {self.cluster_id} ({self.cluster_name}).{reason}"
        return self.reason or "Not in the input."


@dataclass(frozen=True)
class Peer:
    """A row that is similar to the explained one. Only a market's rows have a `correlation`."""

    key: str
    label: str
    cluster_id: int | None
    cluster_name: str | None
    correlation: float | None = None


@dataclass(frozen=True)
class RowExplanation:
    """Everything that `explain` prints about a row.

    Attributes:
        key: The row's key.
        label: Its display name.
        about_cluster: Sentences on its cluster, and on how well the row fits it.
        values: Its values in the latest snapshot that contains it.
        history: Its status in each run, from its first run to the current one.
        likeness: The measure by which the `similar` rows were selected.
        similar: The most similar rows, nearest first.
        namesakes: The other rows that match the search text.
        credit: The attribution that the data's source requires, if any.
    """

    key: str
    label: str
    about_cluster: tuple[str, ...]
    values: Record
    history: tuple[RowStatus, ...]
    likeness: str
    similar: tuple[Peer, ...]
    namesakes: tuple[str, ...]
    credit: str | None


def split_notes(lines: Iterable[str]) -> tuple[list[str], list[str]]:
    """Split `lines` into the warnings, without their prefix, and the other notes."""
    lines = list(lines)
    warnings = [
        line.removeprefix(WARNING_PREFIX) for line in lines if line.startswith(WARNING_PREFIX)
    ]
    return warnings, [line for line in lines if not line.startswith(WARNING_PREFIX)]


def format_cluster_title(cluster: ClusterSummary, noun: str) -> str:
    """Return a title such as `1. High income (40 rows, 20%, stable)`, where `noun` is "row"."""
    size = f"{format_count(cluster.size, noun)}, {format_share(cluster.share)}"
    grade = "" if cluster.stability is None else f", {cluster.stability_grade}"
    return f"{cluster.cluster_id}. {cluster.name} ({size}{grade})"


def format_cluster_description(cluster: ClusterSummary) -> str:
    """Return the sentence of `cluster`, followed by its typical rows."""
    typical = f"Typical: {join_words(cluster.typical_labels)}." if cluster.typical_labels else ""
    return f"{cluster.sentence} {typical}".strip()


def format_changes(summary: RunSummary) -> list[str]:
    """Return the lines on what changed since the previous run. A first run has none."""
    return [summary.changes.headline, *summary.changes.details] if summary.changes else []


def format_net_changes(summary: RunSummary, net_changes: RunChanges) -> list[str]:
    """Return the lines on what a flow run changed in a series, over all of its inputs.

    Args:
        summary: The newest run that the flow run added to the series.
        net_changes: The changes from the result that was current before the flow run to the one
            that is current now.
    """
    if not summary.is_current:
        return [
            *format_changes(summary),
            f"In the current result, over the whole run: {net_changes.headline}",
            *net_changes.details,
        ]
    lines = [
        net_changes.headline,
        *net_changes.details,
        f"The result of {net_changes.since} was the current one before this run.",
    ]
    last_step = summary.changes
    if last_step and last_step.details and last_step.since > net_changes.since:
        lines.append(f"The last step alone: {last_step.headline}")
    return lines


def format_evidence(summary: RunSummary) -> list[str]:
    """Return the lines of `summary` on the number of clusters, the runner-up and stability."""
    runner_up = summary.runner_up.sentence if summary.runner_up else ""
    return [line for line in (summary.conclusion, runner_up, summary.stability) if line]


def format_history(history: Sequence[RowStatus]) -> list[str]:
    """Return a line for each period of `history` in which the row's status did not change.

    A line has the cluster's name at the end of the period, and the reason from its start.
    """
    lines = []
    for _, group in groupby(history, lambda run: (run.status, run.cluster_id or run.reason)):
        period = list(group)
        first, last = period[0], period[-1]
        dates = first.as_of if first.as_of == last.as_of else f"{first.as_of} to {last.as_of}"
        lines.append(f"{dates}: {replace(last, reason=first.reason)}")
    return lines
