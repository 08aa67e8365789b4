"""Propose clusterings of a sample by several methods, and rank them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from coinclusters.cluster.methods import Method
from coinclusters.cluster.proposals import SHARP, USUAL_K, Candidate, Proposer, drop_repeats
from coinclusters.cluster.separation import ALIKE, MOSTLY, SEALED, divides, measure_agreement
from coinclusters.cluster.valleys import measure_borders

LEAST_MEAN_SIZE = 4
#: As parts of the best separation: the least for an elbow to count, and for a search past USUAL_K.
CREDIBLE, STILL_GOOD = 0.5, 0.7
SPARSE_BORDERS = 2.5
AS_CLEAN = 1.5  # times the leak of the dense groups


def rank_candidates(
    proposer: Proposer, methods: Collection[Method], k: int | None, k_max: int
) -> list[Candidate]:
    """The candidates of these methods, best first. Among equals a mixture comes first."""
    k_max = max(2, min(k_max, len(proposer.views[0].points) // LEAST_MEAN_SIZE))
    elbows, best = _propose_at(proposer, k) if k else _propose_any(proposer, k_max)
    refined = [proposer.refine(start) for start in best] if "mixture" in methods else best
    found = _back_sharpest([*refined, *elbows])
    if "mixture" in methods and "kmeans" not in methods:
        found = [proposer.refine(c) if c.evidence else c for c in found]
    if "density" in methods:
        dense = [c for c in proposer.find_dense() if c.k > 1 and (c.k == k if k else c.k <= k_max)]
        if dense:
            found = _add_dense(proposer, found, max(dense, key=lambda c: c.k), methods)
    ranked = sorted(found, key=lambda candidate: -candidate.score)
    return drop_repeats([candidate for candidate in ranked if candidate.method in methods]) or [
        proposer.propose(next(iter(methods)), ranked[0].view, k or max(ranked[0].k, 2))
    ]


def _propose_at(proposer: Proposer, k: int) -> tuple[list[Candidate], list[Candidate]]:
    plain = [proposer.propose("kmeans", view, k) for view in range(len(proposer.views))]
    return plain, [replace(plain[-1], sharpness=0)]


def _propose_any(proposer: Proposer, k_max: int) -> tuple[list[Candidate], list[Candidate]]:
    """k-means at the elbow of each view, and the two best separated starts for a mixture."""
    views, usual = range(len(proposer.views)), min(k_max, USUAL_K)
    elbows = [proposer.find_elbow(view, usual) for view in views]
    smoothed = proposer.list_smoothed(usual)
    starts = sorted([*smoothed, replace(elbows[-1], sharpness=0)], key=lambda c: -c.separation)
    if k_max > usual and smoothed and smoothed[-1].separation >= STILL_GOOD * starts[0].separation:
        far = [proposer.find_far_elbow(view, k_max) for view in views]
        # Among dozens of k some bend by chance, most of all on a line.
        least = SHARP if proposer.views[0].points.shape[1] == 1 else 0
        elbows += [
            candidate for candidate in far if candidate.is_sharp and candidate.sharpness >= least
        ]
    return elbows, drop_repeats(starts)[:2]


def _back_sharpest(found: Sequence[Candidate]) -> list[Candidate]:
    least = CREDIBLE * max(candidate.separation for candidate in found)
    sharp = [c for c in found if c.is_sharp and c.separation >= least]
    sharpest = max(sharp, key=lambda candidate: candidate.sharpness, default=None)
    return [replace(c, evidence="elbow") if c is sharpest else c for c in found]


def _add_dense(
    proposer: Proposer, found: list[Candidate], dense: Candidate, methods: Collection[Method]
) -> list[Candidate]:
    """Valleys are evidence, unless the best rival is as clean, or finds real groups in them.

    They overrule an elbow, unless they only split its clusters, and not cleanly. Where a mixture
    finds the same groups, it is a candidate too: its borders are smoother.
    """
    rival, mixture = max(found, key=lambda c: c.score), proposer.refine(dense, keeps_score=False)
    agreement = measure_agreement(mixture.labels, dense.labels)
    if rival.k >= dense.k:
        is_same = measure_agreement(rival.labels, dense.labels) >= ALIKE and rival.k == dense.k
        if rival.evidence and (is_same or rival.leak <= AS_CLEAN * dense.leak):
            return [*found, dense]
        # Many small cells have sparse borders in any table, so they need a sharp elbow too.
        is_fair = rival.sharpness >= SHARP or (rival.k <= USUAL_K and agreement >= ALIKE)
        if is_fair and divides(rival.labels, dense.labels) and _is_finer(proposer, rival, dense):
            return [*found, dense]
    if dense.k <= rival.k or dense.leak < SEALED or not divides(dense.labels, rival.labels):
        is_sure = rival.sharpness >= 2 * SHARP
        found = [candidate if is_sure else replace(candidate, evidence=None) for candidate in found]
    is_smoother = "mixture" in methods and agreement >= MOSTLY and mixture.leak <= dense.leak
    backed = [mixture, dense] if is_smoother else [dense]
    return [*found, *(replace(candidate, evidence="valleys") for candidate in backed)]


def _is_finer(proposer: Proposer, rival: Candidate, dense: Candidate) -> bool:
    """Whether the rival's further borders are real.

    Off the plane only the deepest valleys show, and the silhouette is a fair judge of blobs.
    """
    view, judge = proposer.views[dense.view], proposer.judge
    if measure_borders(view.points, rival.labels, dense.labels) >= SPARSE_BORDERS:
        return True
    is_rounder = judge.measure_silhouette(rival.labels) > judge.measure_silhouette(dense.labels)
    is_deep = view.measures is not None and view.measures.shape[1] > 2
    return is_rounder and is_deep and rival.k <= USUAL_K
