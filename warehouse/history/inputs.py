"""Identify input files by content and date, and decide which snapshot each one is."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import product
from pathlib import Path

from duckdb import DuckDBPyConnection

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Parameter
from coinclusters.core.strict_model import StrictModel
from coinclusters.datasets import find_dataset
from coinclusters.recipes.recipe import Recipe
from coinclusters.report.summary import Record
from coinclusters.runs.snapshot import SnapshotMetadata, get_utc_today, hash_content
from coinclusters.sources.input_files import (
    find_date_text,
    infer_file_date,
    list_files,
    read_content,
)
from coinclusters.sources.options import ReadOptions
from coinclusters.warehouse.history import snapshots
from coinclusters.warehouse.history.statements import get_utc_now
from coinclusters.warehouse.rows import build_rows_query


@dataclass(frozen=True)
class InputIdentity:
    """What identifies an input that may never become a snapshot, as in `internal.failed_inputs`.

    Attributes:
        file_hash: The hash of its content, or None if it cannot be read.
        as_of: The date that its snapshot would have, or None if that is unknown.
        is_dated: False if `as_of` is only the file's modification date.
    """

    file_hash: str | None
    as_of: date | None
    is_dated: bool


class IngestOptions(StrictModel):
    """How a command ingests its files.

    Attributes:
        as_of: The date that the user gave for the one file.
        is_forced: Accept each snapshot, however it differs from the previous one.
        is_inbox: The files are from the inbox, where an undated file counts as recent.
        has_dated_files: Some of the files have a date in their name. They may not be stored yet.
        discovered_files: The files that the user did not name, but that are in a named directory.
        superseded_files: The files that a later file of the same date supersedes in this command.
        recipes: The recipes to run on each snapshot.
    """

    as_of: date | None = None
    is_forced: bool = False
    is_inbox: bool = False
    has_dated_files: bool = False
    discovered_files: frozenset[Path] = frozenset()
    superseded_files: frozenset[Path] = frozenset()
    recipes: tuple[Recipe, ...] = ()


def resolve_input_files(
    paths: Iterable[str | Path],
    as_of: date | None = None,
    is_forced: bool = False,
    *,
    is_inbox: bool = False,
    recipes: Sequence[Recipe] = (),
) -> tuple[list[Path], IngestOptions]:
    """Return the files that `paths` name or contain, oldest first, and their `IngestOptions`.

    The other parameters are the attributes of `IngestOptions` with the same names.

    Raises:
        CoinclustersError: If `as_of` is given for several files.
    """
    named_paths = [Path(path).expanduser() for path in paths]
    files = list_files(named_paths)
    if as_of and len(files) > 1:
        raise CoinclustersError(
            t"{Parameter('as_of')} dates one file, and these are {len(files)}. Put each date in "
            t"its name."
        )
    last_file_by_date = {find_date_text(file): file for file in files}
    return files, IngestOptions(
        as_of=as_of,
        is_forced=is_forced,
        is_inbox=is_inbox,
        has_dated_files=any(last_file_by_date),
        discovered_files=frozenset(files) - set(named_paths),
        superseded_files=frozenset(files) - set(last_file_by_date.values()),
        recipes=tuple(recipes),
    )


def identify_snapshot_file(
    connection: DuckDBPyConnection,
    dataset_name: str,
    path: Path,
    content_hash: str,
    options: IngestOptions,
) -> SnapshotMetadata:
    """Return the metadata of the snapshot, new or stored, that the file `path` is.

    An undated file whose content is stored has the date of that snapshot. But if the user restores
    it after a later undated snapshot, it is dated so that it becomes the latest.

    Raises:
        CoinclustersError: If the file is new and undated, and the dataset has dated snapshots.
    """
    as_of, is_dated = infer_file_date(path, options.as_of)
    metadata = SnapshotMetadata(
        dataset=dataset_name,
        as_of=as_of if is_dated else min(as_of, get_utc_today()),
        is_dated=is_dated,
        source=path.name,
        content_hash=content_hash,
        is_forced=options.is_forced,
        recipes=options.recipes,
    )
    if is_dated:
        return _mark_if_reingested(connection, metadata, path, options)
    if stored_date := snapshots.find_content_date(connection, metadata):
        stored = metadata.model_copy(update={"as_of": stored_date})
        newest = snapshots.find_successor(connection, stored, is_any_date=True)
        if newest and not newest["is_dated"] and _is_restore_requested(path, newest, options):
            stored = metadata.model_copy(update={"as_of": max(metadata.as_of, newest["as_of"])})
        return _mark_if_reingested(connection, stored, path, options)
    if not options.is_inbox and (
        options.has_dated_files or snapshots.has_dated_snapshots(connection, dataset_name)
    ):
        raise CoinclustersError(
            t"{path.name} has no date, and {dataset_name} holds dated snapshots: an old download "
            t"must not pass for today's. Pass {Parameter('as_of', 'YYYY-MM-DD')}, or put the date "
            t"in the file's name."
        )
    return metadata


def identify_file(path: Path, as_of: date | None = None) -> InputIdentity:
    """Return as much of the identity as can be determined. `as_of` overrides the file's date."""
    file_hash, is_dated = None, False
    with suppress(CoinclustersError):
        file_hash = hash_content(read_content(path))
    with suppress(OSError):
        try:
            as_of, is_dated = infer_file_date(path, as_of)
        except CoinclustersError:  # The name has an invalid date, or several dates.
            as_of = datetime.fromtimestamp(path.stat().st_mtime, UTC).date()
    return InputIdentity(file_hash, as_of, is_dated)


def hash_table(content: bytes, key_column: str | None, options: ReadOptions) -> str:
    """Return a table's `content_hash`. Other `key_column` or `options` values give other rows."""
    serialized = options.model_dump_json(exclude={"key"}, exclude_defaults=True).removeprefix("{}")
    return hash_content(content, (key_column or "").encode(), serialized.encode())


def find_table_file_hash(
    connection: DuckDBPyConnection, snapshot: Record, paths: Sequence[Path]
) -> str | None:
    """Return the hash of the file in `paths` that a table's snapshot was read from, or None.

    Args:
        connection: A connection to the warehouse.
        snapshot: Its `snapshot_id`, `dataset`, `content_hash`, `key_column` and `is_withdrawn`.
        paths: The files to compare it with.
    """
    if not paths:
        return None
    snapshot_id, key_columns = snapshot["snapshot_id"], [snapshot["key_column"]]
    if snapshot["is_withdrawn"]:  # Its key column is not recorded, but is among its columns.
        rows_query = build_rows_query(find_dataset(snapshot["dataset"]), snapshot_id)
        key_columns += connection.sql(rows_query).columns
    query = "SELECT recipe_json FROM runs WHERE snapshot_id = ? AND recipe_json IS NOT NULL"
    read_options = [
        ReadOptions(**Recipe.model_validate_json(recipe_json).explicit_read_options)
        for (recipe_json,) in connection.execute(query, [snapshot_id]).fetchall()
    ]
    for path in paths:
        with suppress(CoinclustersError):
            content = read_content(path)
            for key_column, options in product(key_columns, read_options or [ReadOptions()]):
                if hash_table(content, key_column, options) == snapshot["content_hash"]:
                    return hash_content(content)
    return None


def _mark_if_reingested(
    connection: DuckDBPyConnection, metadata: SnapshotMetadata, path: Path, options: IngestOptions
) -> SnapshotMetadata:
    """Set `is_reingested` if the user restores a snapshot that another of its date superseded."""
    successor = snapshots.find_successor(connection, metadata, is_any_date=False)
    is_reingested = successor is not None and _is_restore_requested(path, successor, options)
    return metadata.model_copy(update={"is_reingested": is_reingested})


def _is_restore_requested(path: Path, successor: Record, options: IngestOptions) -> bool:
    """Return whether the user named `path`, or modified it after `successor` superseded it."""
    if path in options.superseded_files:
        return False
    if path not in options.discovered_files:
        return True
    modified_at = datetime.fromtimestamp(path.stat().st_mtime, UTC).replace(tzinfo=None)
    return successor["ingested_at"] < modified_at <= get_utc_now()
