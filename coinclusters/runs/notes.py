"""The notes and warnings that tell a user what a run decided."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from coinclusters.cluster.elbow import Choice
from coinclusters.cluster.trees import EXACT_ROWS, Tree
from coinclusters.core.formatting import format_count, format_names
from coinclusters.core.messages import Message, Parameter, Text
from coinclusters.preprocessing.scaling import DAMPED_VARIANCE
from coinclusters.preprocessing.space import FittedFeatures
from coinclusters.recipes.recipe import Number, Recipe
from coinclusters.runs.results import Clustering, PreparedRun

_MAX_NAMED_COLUMNS = 12


def list_run_notes(run: PreparedRun, clustering: Clustering) -> list[Text]:
    """Return the notes on a run's preprocessing, its hierarchy and its choice of k."""
    fitted = clustering.partition
    return [
        *_describe_preprocessing(run.recipe, run.features, run.filtered.kept),
        *_describe_tree(fitted.tree),
        *_describe_choice(clustering.choice, len(fitted.centers), run.plan.has_selected_clusters),
    ]


def _describe_preprocessing(
    requested: Recipe, features: FittedFeatures, rows: pd.DataFrame
) -> list[Text]:
    """Say which columns got a treatment that the `requested` recipe did not specify."""
    sentinels, logged, clipped, imputed = [], [], [], []
    for given, feature in zip(requested.features, features.recipe.features, strict=True):
        if not (isinstance(given, Number) and isinstance(feature, Number)):
            continue
        name, values = feature.column, rows[feature.column].to_numpy(float, na_value=np.nan)
        for sentinel in feature.missing[len(given.missing) :]:
            sentinels.append(f"{sentinel:.12g} in {name} ({_format_row_count(values == sentinel)})")
        is_missing = np.isnan(values) | np.isin(values, feature.missing)
        if feature.fill_gaps and is_missing.any():
            imputed.append(f"{name} ({_format_row_count(is_missing)})")
        if feature.log and not given.log:
            logged.append(name)
        if feature.within and not given.within:
            is_outside = (values < feature.within[0]) | (values > feature.within[1])
            clipped.append(f"{name} ({_format_row_count(is_outside & ~is_missing)})")
    treatments = {
        "Flags that define a cluster each, which k-means does not fit": features.groups.flags,
        "Taken for a code for no answer, and counted as missing": sentinels,
        "Gaps filled from similar rows, for clustering only": imputed,
        "Skewed, and so clustered on a log scale": logged,
        "Extreme values pulled in, for clustering only": clipped,
        "In separate mounds, and so given more weight": features.scaler.raised,
    }
    notes: list[Text] = [
        f"{treatment}: {_format_columns(names)}."
        for treatment, names in treatments.items()
        if names
    ]
    if damped := features.scaler.damped:
        notes.append(
            Message(
                t"Unrelated to every other column, and so given {DAMPED_VARIANCE:.0%} of the "
                t"weight: {_format_columns(damped)}. With {Parameter('columns')}, no column is "
                t"played down."
            )
        )
    return notes


def _describe_tree(tree: Tree | None) -> list[str]:
    if tree is None:
        return []
    if tree.is_exact:
        return [f"The tree is exact: it joins all {len(tree.nodes):,} rows."]
    return [
        f"The tree joins {len(tree.means):,} weighted centres that summarise the "
        f"{len(tree.nodes):,} rows. Up to {EXACT_ROWS:,} rows it is exact."
    ]


def _describe_choice(choice: Choice | None, k: int, is_from_model_selection: bool) -> list[Text]:
    if choice is None:
        return []
    notes: list[Text] = []
    if not choice.is_clear and is_from_model_selection:
        notes.append(
            Message(
                t"Warning: The rows form no natural groups: they cluster no better than one blob "
                t"would. k = {k} is only a way to divide them, and {Parameter('k')} sets another."
            )
        )
    elif not choice.is_clear:
        notes.append(
            Message(
                t"Warning: There is no clear elbow: k = {k} is the best guess, and the rows may "
                t"form no natural groups. {Parameter('k')} sets it."
            )
        )
    if choice.is_at_edge:
        notes.append(
            Message(
                t"Warning: The best k is at the edge of the range tried. "
                t"Try a larger {Parameter('k_max')}."
            )
        )
    if choice.is_held:
        notes.append(f"k stays at {k}, as in the series: the case for another is too close.")
    return notes


def _format_row_count(mask: np.ndarray) -> str:
    return format_count(int(mask.sum()), "row")


def _format_columns(names: Sequence[str]) -> str:
    return format_names(names, _MAX_NAMED_COLUMNS)
