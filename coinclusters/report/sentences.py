"""Generate the sentences of a `RunSummary` and a `RowExplanation` from a run's stored rows."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from coinclusters.core.formatting import format_amount, format_count, format_share, join_words
from coinclusters.report.summary import (
    ClusterSummary,
    MoveGroup,
    Record,
    RowMove,
    RunChanges,
    RunnerUp,
)

#: By `cluster_moves.cause`, the reason to give if none is stored.
_DEFAULT_MOVE_REASONS = {
    "entered": "new in the input",
    "left": "no longer in the input",
    "data": "its own values changed",
    "model": "the boundary between the clusters moved",
}
_MOVE_HEADINGS = {"entered": "Entered", "left": "Left", "moved": "Changed cluster"}
#: The number of rows that a sentence names. The reason for a change of cluster is long.
_MAX_NAMED_MOVES = {"entered": 8, "left": 8, "moved": 3}
_EVENT_TEMPLATES = {
    "born": "Cluster {new} is new.",
    "split": "Cluster {new} split from {old}.",
    "merged": "Cluster {old} merged into {new}.",
    "ended": "Cluster {old} ended.",
}

_MIN_STABLE_OVERLAP, _MIN_FAIR_OVERLAP = 0.85, 0.6
_MAX_NAMED_CLUSTERS_PER_GRADE = 8
#: The meaning of each stability grade, in the singular and the plural.
_GRADE_PHRASES = {
    "stable": ("comes back nearly unchanged", "come back nearly unchanged"),
    "fair": ("keeps its core, but its edges shift", "keep their cores, but their edges shift"),
    "unstable": ("often falls apart, and may be chance", "often fall apart, and may be chance"),
}

_METHOD_NAMES = {"kmeans": "k-means", "mixture": "a Gaussian mixture", "density": "density"}
#: By `candidates.evidence`.
_EVIDENCE_PHRASES = {
    "elbow": "beyond that, one more cluster gains much less",
    "valleys": "few rows lie in the ground between them",
}
#: The inertia curve is no evidence for the k of these methods.
_METHODS_WITHOUT_ELBOW = ("mixture", "density")
_MAX_NAMED_RUNNER_UP_CLUSTERS = 6

_MAX_NAMED_FEATURES = 3
#: A feature is named if its loading is at least this fraction of the component's largest.
_MIN_RELATIVE_LOADING = 0.5


@dataclass(frozen=True)
class RunLabels:
    """The display text of one run.

    Attributes:
        cluster_names: The name of each cluster, by id.
        row_labels: The display name of each row, by key.
        exclusion_rules: The rule that excluded a row, by key.
    """

    cluster_names: Mapping[int, str]
    row_labels: Mapping[str, str]
    exclusion_rules: Mapping[str, str]


def explain_exclusion(
    rule: str, column_name: str, value: str | None, field_names: Mapping[str, str]
) -> str:
    """Return a sentence on why a row was excluded.

    Args:
        rule: The filter that the row failed.
        column_name: The column that the filter tests.
        value: The row's value in that column.
        field_names: The source's name for each column, which is the name that `rule` uses.
    """
    value_text = "missing" if value is None else value.removesuffix(".0")
    field_name = field_names.get(column_name, column_name)
    return f'Left out by the rule "{rule}": its {field_name} is {value_text}.'


def explain_move(cause: str, reason: str | None, rule: str | None = None) -> str:
    """Return a phrase on why a row entered, left or changed cluster.

    Args:
        cause: The `cause` in `cluster_moves`.
        reason: The stored `reason`, which is returned if there is one.
        rule: The filter that excluded the row from one of the two runs, if any.
    """
    if reason:
        return reason
    if rule and cause == "entered":
        return f'now passes "{rule}"'
    if rule and cause == "left":
        return f'now fails "{rule}"'
    return _DEFAULT_MOVE_REASONS[cause]


def summarise_changes(
    since: date,
    noun: str,
    lineage: Sequence[Record],
    moves: Sequence[Record],
    before: RunLabels,
    after: RunLabels,
) -> RunChanges:
    """Return the changes between two runs of a series.

    Args:
        since: The date of the earlier run.
        noun: The dataset's word for a row.
        lineage: Rows like those of `cluster_lineage`. It is empty if the runs share no key.
        moves: Rows like those of `cluster_moves`, each with its `kind` ("entered", "left" or
            "moved") and the `total` number of moves of that kind.
        before: The labels of the earlier run.
        after: The labels of the later run.
    """
    moves = sorted(
        (_label_move(move, before, after) for move in moves),
        key=lambda move: (move["cause"], move["label"].casefold()),
    )
    entered, left, moved = (_group_moves(moves, kind) for kind in ("entered", "left", "moved"))
    if not lineage:
        headline = f"No comparison with {since}: without a shared key, {noun}s cannot be followed."
    elif not moves:
        headline = f"Since {since}: no {noun} entered, left or changed cluster."
    else:
        headline = (
            f"Since {since}: {format_count(entered.count, noun)} entered, {left.count:,} left "
            f"and {moved.count:,} changed cluster."
        )
    names = {**before.cluster_names, **after.cluster_names}
    titles = {cluster_id: f"{cluster_id} ({name})" for cluster_id, name in names.items()}
    events = tuple(
        _EVENT_TEMPLATES[row["event"]].format(
            old=titles.get(row["from_cluster_id"]), new=titles.get(row["to_cluster_id"])
        )
        for row in lineage
        if row["event"] in _EVENT_TEMPLATES
    )
    return RunChanges(since, bool(lineage), headline, events, entered, left, moved)


def summarise_cluster(
    cluster: Record, row_count: int, row_labels: Mapping[str, str], profiles: Sequence[Record]
) -> ClusterSummary:
    """Return the summary of one cluster.

    Args:
        cluster: Its row of `clusters`.
        row_count: The number of clustered rows in the run.
        row_labels: The display names of its typical rows, by key.
        profiles: Rows of `cluster_profiles`, which describe a cluster that has no stored sentence.
    """
    cluster_id, stability = cluster["cluster_id"], cluster["stability"]
    typical_keys = tuple(cluster["typical_keys"])
    grade = _grade_stability(stability)
    if stability is None:
        stability_sentence = "Its stability was not measured."
    else:
        stability_sentence = (
            f"{grade.capitalize()}: when the rows are resampled, it {_GRADE_PHRASES[grade][0]} "
            f"(overlap {stability:.0%})."
        )
    return ClusterSummary(
        cluster_id=cluster_id,
        name=cluster["name"],
        derived_name=cluster["derived_name"] or cluster["name"],
        size=cluster["size"],
        share=cluster["size"] / row_count,
        sentence=cluster["sentence"] or _describe_profiles(profiles, cluster_id),
        typical_keys=typical_keys,
        typical_labels=tuple(row_labels.get(key, key) for key in typical_keys),
        stability=stability,
        stability_grade=grade,
        stability_sentence=stability_sentence,
    )


def summarise_stability(clusters: Sequence[ClusterSummary]) -> str:
    """Return a sentence that groups `clusters` by stability grade.

    It is empty if there is only one cluster, or if stability was not measured.
    """
    if len(clusters) < 2 or any(cluster.stability is None for cluster in clusters):
        return ""
    clauses = []
    for grade, (singular, plural) in _GRADE_PHRASES.items():
        ids = [str(cluster.cluster_id) for cluster in clusters if cluster.stability_grade == grade]
        if len(ids) == 1:
            clauses.append(f"cluster {ids[0]} {singular}")
        elif len(ids) == len(clusters):
            clauses.append(f"every cluster {singular}")
        elif len(ids) > _MAX_NAMED_CLUSTERS_PER_GRADE:
            clauses.append(f"{len(ids)} of the {len(clusters)} clusters {plural}")
        elif ids:
            clauses.append(f"clusters {join_words(ids)} {plural}")
    return f"When the rows are resampled and clustered again, {'; '.join(clauses)}."


def summarise_runner_up(candidates: Sequence[Record]) -> RunnerUp | None:
    """Return the runner-up among a run's rows of `candidates`, or None if there is none."""
    candidate = next((row for row in candidates if row["is_runner_up"]), None)
    if candidate is None:
        return None
    title = f"The runner-up was {_format_clustering(candidate)}"
    if candidate["scale"] == "log":
        title += " on logged values"
    clusters = tuple(zip(candidate["names"] or [], candidate["sizes"] or [], strict=False))
    items = [f"{name} ({size:,})" for name, size in clusters[:_MAX_NAMED_RUNNER_UP_CLUSTERS]]
    if len(clusters) > len(items):
        items.append(f"and {len(clusters) - len(items)} more")
    sentence = f"{title}: {'; '.join(items)}." if items else f"{title}."
    return RunnerUp(f"{title}.", sentence, clusters)


def explain_k(run: Record, elbow: Sequence[Record], candidates: Sequence[Record]) -> str:
    """Return the evidence for the number of clusters, and why a different silhouette peak lost.

    Args:
        run: The row of `runs`. Its `is_elbow_clear` is None if the user gave k.
        elbow: The run's rows of `elbow`.
        candidates: The run's rows of `candidates`.
    """
    k, is_clear = run["k"], run["is_elbow_clear"]
    if is_clear is None:
        sentences = [f"k = {k} was given, not chosen from the data."]
    elif not is_clear:
        sentences = [
            f"No number of clusters stands out: {k} is the best guess, so take them as a "
            "convenient split rather than as natural groups."
        ]
    else:
        evidence = next((row["evidence"] for row in candidates if row["is_chosen"]), "elbow")
        reason = _EVIDENCE_PHRASES.get(evidence, "they part the rows most cleanly")
        sentences = [f"The data supports {_format_clustering(run)}: {reason}."]
    if k < 2 or not run["totss"] or run["method"] in _METHODS_WITHOUT_ELBOW:
        return sentences[0]

    sentences.append(_explain_inertia(run, elbow))
    silhouettes = {row["k"]: row["silhouette"] for row in elbow if row["silhouette"] is not None}
    best_k = max(silhouettes, key=silhouettes.__getitem__, default=k)
    if is_clear and best_k != k:
        bias = (
            "also rewards splits that explain little" if best_k > k else "sees only the widest gaps"
        )
        sentences.append(f"The silhouette alone would pick {best_k}, but it {bias}.")
    return " ".join(sentences)


def explain_projection(run: Record) -> str:
    """Return a sentence on how much of the features' variance the components of `run` keep."""
    feature_count, component_count = run["feature_count"], run["component_count"]
    if run["explained_variance"] > 1 - 1e-9:
        return f"The clustering saw all the variation in {format_count(feature_count, 'feature')}."
    return (
        f"The {feature_count:,} features were blended into "
        f"{format_count(component_count, 'component')}, "
        f"keeping {format_share(run['explained_variance'])} of their variation."
    )


def explain_component(component: Record, loadings: Sequence[Record]) -> str:
    """Return a sentence on the features with which a principal component rises and falls.

    Args:
        component: Its row of `components`.
        loadings: Its rows of `loadings`, by descending absolute weight.
    """
    min_weight = _MIN_RELATIVE_LOADING * abs(loadings[0]["weight"]) if loadings else 0
    largest = [row for row in loadings[:_MAX_NAMED_FEATURES] if abs(row["weight"]) >= min_weight]
    trends = []
    if rising := [_format_feature(row["feature"]) for row in largest if row["weight"] > 0]:
        trends.append(f"rises with {join_words(rising)}")
    if falling := [_format_feature(row["feature"]) for row in largest if row["weight"] < 0]:
        trends.append(f"falls with {join_words(falling)}")
    share = format_share(component["explained_variance_ratio"])
    trend = ", and ".join(trends) or "is flat"
    return f"Component {component['component']} ({share} of the variation) {trend}."


def _label_move(move: Record, before: RunLabels, after: RunLabels) -> Record:
    """Add the row's `label`, and the `rule` that excluded it from the run that lacks it."""
    key = move["key"]
    present, absent = (before, after) if move["kind"] == "left" else (after, before)
    label = present.row_labels.get(key) or after.row_labels.get(key, key)
    return move | {"label": label, "rule": absent.exclusion_rules.get(key)}


def _group_moves(moves: Sequence[Record], kind: str) -> MoveGroup:
    moves = [move for move in moves if move["kind"] == kind]
    if not moves:
        return MoveGroup(0, (), "")
    rows = tuple(
        RowMove(
            move["key"],
            move["label"],
            move["from_cluster_id"],
            move["to_cluster_id"],
            explain_move(move["cause"], move.get("reason"), move["rule"]),
        )
        for move in moves
    )
    total, named_rows = moves[0]["total"], rows[: _MAX_NAMED_MOVES[kind]]
    labels_by_suffix: dict[str, list[str]] = defaultdict(list)
    for row in named_rows:
        if kind == "moved":
            suffix = f" from {row.from_cluster_id} to {row.to_cluster_id}, because {row.reason}"
        else:
            suffix = f", {row.reason}"
        labels_by_suffix[suffix].append(row.label)
    clauses = [join_words(labels) + suffix for suffix, labels in labels_by_suffix.items()]
    if total > len(named_rows):
        clauses.append(f"and {total - len(named_rows):,} more")
    return MoveGroup(total, rows, f"{_MOVE_HEADINGS[kind]}: {'; '.join(clauses)}.")


def _grade_stability(stability: float | None) -> str:
    if stability is None:
        return "not measured"
    if stability >= _MIN_STABLE_OVERLAP:
        return "stable"
    return "fair" if stability >= _MIN_FAIR_OVERLAP else "unstable"


def _describe_profiles(profiles: Sequence[Record], cluster_id: int) -> str:
    clauses = [_describe_profile(row) for row in profiles if row["cluster_id"] == cluster_id]
    return f"{'; '.join(clauses)}." if clauses else ""


def _describe_profile(profile: Record) -> str:
    name, value, overall = profile["column_name"], profile["value"], profile["population_value"]
    if profile["statistic"] == "median":
        return f"{name} has a median of {format_amount(value)} (overall {format_amount(overall)})"
    category = profile["category"]
    return f"{name} is {category} for {format_share(value)} (overall {format_share(overall)})"


def _explain_inertia(run: Record, elbow: Sequence[Record]) -> str:
    """Return the explained share of the sum of squares and, at a clear elbow, the gains near k."""
    k = run["k"]
    sentence = f"They account for {format_share(run['betweenss'] / run['totss'])} of the spread"
    ratios = {row["k"]: row["within_ratio"] for row in elbow}
    if run["is_elbow_clear"] and {k - 1, k, k + 1} <= ratios.keys():
        gain, next_gain = ratios[k - 1] - ratios[k], ratios[k] - ratios[k + 1]
        if gain > next_gain >= 0:
            sentence += (
                f": going from {k - 1} to {k} adds {format_share(gain)}, and one more would add "
                f"{format_share(next_gain)}"
            )
    return f"{sentence}."


def _format_clustering(row: Record) -> str:
    method = _METHOD_NAMES.get(row["method"], f"{row['method']} linkage")
    return f"{format_count(row['k'], 'cluster')} by {method}"


def _format_feature(feature: str) -> str:
    """Rewrite `log10(supply)` as `supply`, and `proof_type=PoS` as `proof_type being PoS`."""
    return re.sub(r"^log10\((.*)\)$", r"\1", feature).replace("=", " being ", 1)
