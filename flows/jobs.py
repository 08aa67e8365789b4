"""What a flow decides to do with each input: run a job, skip the input, or record its failure."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from pathlib import Path

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Text
from coinclusters.datasets import COINS, Dataset
from coinclusters.recipes.recipe import Recipe
from coinclusters.runs.outcomes import NOTHING_NEW, SKIPPED_AS_WITHDRAWN
from coinclusters.runs.results import make_failed_run
from coinclusters.runs.snapshot import SnapshotMetadata
from coinclusters.sources.input_files import check_file_name, format_file_name
from coinclusters.sources.table import Table
from coinclusters.sources.vendors.registry import fetch_coin_list
from coinclusters.tasks import ingest
from coinclusters.warehouse.history import snapshots
from coinclusters.warehouse.history.inputs import IngestOptions, identify_file
from coinclusters.warehouse.history.writing import FailedInput
from coinclusters.warehouse.storage.store import Store


@dataclass(frozen=True)
class Job:
    """An input to cluster.

    Attributes:
        source: The input's name in messages.
        metadata: The identity of its snapshot.
        read: Returns its table. It may be called on a Dask worker, which has no data directory.
        recipes: The recipes to run, one run each.
        notes: Notes about the input, for each of its runs.
        replaced_run_ids: By recipe name, the id of the published run that the new one replaces.
    """

    source: str
    metadata: SnapshotMetadata
    read: Callable[[], Table]
    recipes: Sequence[Recipe]
    notes: Sequence[Text] = ()
    replaced_run_ids: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class SkippedInput:
    """An input that needs no run.

    Attributes:
        remark: The reason, for the user.
        duplicate_of: The name of an earlier input of this flow run that has the same content.
    """

    source: str
    metadata: SnapshotMetadata
    remark: str = NOTHING_NEW
    duplicate_of: str | None = None


type InputPlan = Job | SkippedInput | FailedInput


def plan_failed_input(
    source: str,
    dataset: Dataset,
    error: CoinclustersError,
    recipes: Sequence[Recipe] = (),
    metadata: SnapshotMetadata | None = None,
) -> FailedInput:
    """Return an input that has a failed run for each of `recipes`, or one if there are none."""
    runs = tuple(make_failed_run(error, recipe) for recipe in recipes) or (make_failed_run(error),)
    return FailedInput(source, dataset, runs, metadata)


def plan_failed_file(
    path: Path,
    dataset: Dataset,
    error: CoinclustersError,
    recipes: Sequence[Recipe] = (),
    as_of: date | None = None,
) -> FailedInput:
    """Like `plan_failed_input`, for a file that could not be ingested.

    `error` may quote the file, so its runs record the identity by which `forget` finds them.
    """
    failed_input = plan_failed_input(format_file_name(path), dataset, error, recipes)
    return replace(failed_input, identity=identify_file(path, as_of))


def plan_live_fetch(store: Store, options: IngestOptions) -> InputPlan:
    """Fetch today's coin list from the live API, store its payload, and return its plan."""
    content = ingest.fetch_with_retries(fetch_coin_list)
    return _plan_coin_list(store, ingest.receive_fetch(store, content, options), content)


def plan_files(store: Store, files: list[Path], options: IngestOptions) -> Iterator[InputPlan]:
    """Store the payload of each coin list in `files` in turn, and yield its plan."""
    first_paths: dict[tuple[date, str], Path] = {}
    latest_hashes: dict[date, str] = {}
    for path in files:
        try:
            check_file_name(path)
            metadata, content = ingest.receive_file(store, path, options)
        except CoinclustersError as error:
            yield plan_failed_file(path, COINS, error, options.recipes, options.as_of)
            continue
        if content is None:
            yield SkippedInput(path.name, metadata, SKIPPED_AS_WITHDRAWN)
            continue
        day, content_hash = metadata.as_of, metadata.content_hash
        if (first_path := first_paths.setdefault((day, content_hash), path)) != path:
            # The file is a duplicate, unless another of its date has superseded the first.
            if latest_hashes.get(day, content_hash) != content_hash:
                metadata = metadata.model_copy(update={"is_reingested": True})
            elif not metadata.is_reingested:
                yield SkippedInput(path.name, metadata, duplicate_of=first_path.name)
                continue
        if isinstance(plan := _plan_coin_list(store, metadata, content), Job):
            latest_hashes[day] = content_hash
        yield plan


def _plan_coin_list(store: Store, metadata: SnapshotMetadata, content: bytes) -> Job | SkippedInput:
    recipes = {
        recipe.name: recipe
        for recipe in metadata.recipes
        if not snapshots.find_published_run(store.connection, metadata, recipe)
    }
    if metadata.is_reingested:  # It becomes a new snapshot, so all its published runs are redone.
        stored_runs = snapshots.list_latest_runs(store.connection, metadata)
        for name, (recipe, run_id) in stored_runs.items():
            if run_id:
                recipes.setdefault(name, recipe)
    if not recipes:
        return SkippedInput(metadata.source, metadata)
    read = partial(ingest.ingest_coins, content, metadata.source)
    return Job(metadata.source, metadata, read, list(recipes.values()))
