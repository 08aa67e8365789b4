"""In a series the preparation, method and k stay until the evidence moves."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from support import FIRST_DAY, make_blobs

from coinclusters.flows.clustering import finish_run, prepare_run
from coinclusters.model.fitted_model import ClusterAssignment, Model, label_rows
from coinclusters.recipes.tables import TableOptions, plan_frame
from coinclusters.runs.results import PreviousRun, SeriesContext
from coinclusters.runs.snapshot import SnapshotMetadata
from coinclusters.tasks.decorator import disable_tasks

THREE = {"a": (0, 0), "b": (10, 0), "c": (0, 10)}


def run(frame, before=None, **options):
    table, recipe, _ = plan_frame(frame, TableOptions(**options))
    previous = None
    if before:
        assert recipe.is_equivalent_request(before.recipe)
        ids = np.array(before.tracking.model.cluster_ids)[before.clustering.partition.labels]
        assignment = ClusterAssignment(before.tracking.model, before.filtered.kept, ids, None)
        inertias = tuple(before.features.sweep.inertias)
        previous = PreviousRun(1, FIRST_DAY, assignment, inertias, is_comparable=True)
    metadata = SnapshotMetadata(
        dataset="t", as_of=FIRST_DAY, is_dated=True, source="t", content_hash=""
    )
    series = SeriesContext(previous, last_cluster_id=100 if before else 0)
    with disable_tasks():
        return finish_run(metadata, table, prepare_run(table, recipe, [], []), series)


def list_labels(run):
    return run.clustering.partition.labels[np.argsort(run.filtered.kept.index)]


def summarize_run(run):
    model = run.tracking.model
    return model.recipe.method, len(model.centers), [f.log for f in model.recipe.features]


def test_a_close_call_and_a_borderline_log_are_held():
    rng = np.random.default_rng(0)
    frames = [pd.DataFrame(rng.lognormal(0, 0.29, (300, 2)), columns=["x", "y"]) for _ in range(6)]
    assert len({str(summarize_run(run(frame))) for frame in frames}) > 1
    first = before = run(frames[0])
    for frame in frames[1:]:
        before = run(frame, before)
        assert summarize_run(before) == summarize_run(first)


def test_a_mixture_keeps_its_borders_when_the_rows_hardly_change():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(500, 3)), columns=["x", "y", "z"])
    before = run(frame, method="mixture")
    after = run(frame + rng.normal(0, 0.01, frame.shape), before, method="mixture")
    assert adjusted_rand_score(list_labels(before), list_labels(after)) > 0.8


def test_a_new_group_or_a_merger_moves_k():
    three = run(make_blobs(THREE))
    four = run(make_blobs(THREE | {"d": (10, 10)}), three)
    again = run(make_blobs(THREE | {"d": (10, 0)}), four)
    assert [summarize_run(each)[1] for each in (three, four, again)] == [3, 4, 3]


def test_the_defaults_carry_on_from_plain_k_means():
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(0, 0.4, (400, 2)), columns=["x", "y"])
    plain = run(frame, method="kmeans", scale="standard")
    assert summarize_run(run(frame)) != summarize_run(plain)
    held = run(frame, plain)
    assert summarize_run(held) == summarize_run(plain)
    assert adjusted_rand_score(list_labels(held), list_labels(plain)) > 0.9


@pytest.mark.parametrize("method", ["kmeans", "ward"])
def test_a_model_stored_without_shape_or_fences_still_labels(method):
    fitted = run(make_blobs(THREE, spread=3), method=method, scale="standard")
    stored = fitted.tracking.model.model_dump_json(exclude={"shape", "fences"})
    model, rows = Model.model_validate_json(stored), fitted.filtered.kept
    ids = fitted.clustering.partition.labels + 1
    assert (
        label_rows(model, rows, lambda: ClusterAssignment(model, rows, ids, "id"))[0] == ids
    ).all()
