"""Name, measure and atomically replace the files of the data directory."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.home import Home
from coinclusters.core.messages import Parameter

_EDITED_COPY_PATTERN = "warehouse_edited_*.duckdb*"
_DAMAGED_COPY_PATTERN = "warehouse_damaged_*.duckdb*"


@contextmanager
def atomic_replace(target: Path) -> Iterator[Path]:
    """Yield a temporary path, and replace `target` with the file that the block writes there.

    A crash leaves either the old file or the new one. The caller must hold the writer's lock: the
    temporary name is fixed, so that killed runs leave at most one such file per target.
    """
    temporary_path = get_temporary_path(target)
    temporary_path.unlink(missing_ok=True)
    try:
        yield temporary_path
        sync_to_disk(temporary_path)
        temporary_path.replace(target)
        sync_to_disk(target.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def atomic_write_output(home: Home, path: Path) -> Iterator[Path]:
    """Yield a unique temporary path, and replace the report or export `path` with that file.

    Unlike `atomic_replace`, this needs no lock.

    Raises:
        CoinclustersError: If `path` cannot be written, is not a regular file, or holds data of
            `home` or of another warehouse.
    """
    target = path.resolve()
    if _is_protected(home, target) or (path.exists() and not path.is_file()):
        raise CoinclustersError(
            t"The output must not replace {path}. Name another {Parameter('output')}."
        )
    try:
        with TemporaryDirectory(prefix=".coinclusters-", dir=target.parent) as directory:
            temporary_path = Path(directory, "output")
            yield temporary_path
            inherit_permissions(temporary_path, target)
            temporary_path.replace(target)
    except OSError as error:
        raise CoinclustersError(
            t"{path} cannot be written: {error.strerror or error}. Name a file in a directory that "
            t"exists and is writable with {Parameter('output')}."
        ) from None


def inherit_permissions(replacement: Path, original: Path, mode_mask: int = 0o777) -> None:
    """Give `replacement` the owner, group and mode of `original`, as far as that is permitted.

    Args:
        replacement: The new file.
        original: The file that it replaces. If that is missing, only `mode_mask` is applied.
        mode_mask: The permission bits that `replacement` may have.
    """
    current = replacement.stat()
    expected = original.stat() if original.exists() else current
    mode = stat.S_IMODE(expected.st_mode) & mode_mask
    with suppress(OSError):
        os.chown(replacement, expected.st_uid, -1)
    with suppress(OSError):
        os.chown(replacement, -1, expected.st_gid)
    if replacement.stat().st_gid != expected.st_gid:
        mode &= ~stat.S_IRWXG  # One group's permissions must not pass to another group.
    if mode != stat.S_IMODE(current.st_mode):
        replacement.chmod(mode)


def sync_to_disk(path: Path) -> None:
    """Flush the file or directory `path` with `fsync`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def get_temporary_path(target: Path) -> Path:
    """Return the path at which `atomic_replace` prepares the replacement of `target`."""
    return target.with_name(f".{target.name}.new")


def get_wal_path(database: Path) -> Path:
    """Return the path of the write-ahead log (WAL) of the DuckDB file `database`."""
    return database.with_name(f"{database.name}.wal")


def make_backup_path(directory: Path, reason: Literal["edited", "damaged"]) -> Path:
    """Return a timestamped path in `directory` for a copy of the warehouse that is replaced."""
    return directory / f"warehouse_{reason}_{datetime.now(UTC):%Y%m%d_%H%M%S_%f}.duckdb"


def list_backup_copies(home: Home) -> list[Path]:
    """Return the edited and damaged copies of the warehouse in `home`, with their WALs."""
    edited_copies = home.directory.glob(_EDITED_COPY_PATTERN)
    return sorted([*edited_copies, *home.private.glob(_DAMAGED_COPY_PATTERN)])


def measure_disk_usage(home: Home) -> dict[str, int]:
    """Return the bytes in use by purpose. Other programs' files in `home` are not counted."""
    backup_size = _sum_file_sizes(list_backup_copies(home))
    warehouse_size = _sum_file_sizes([home.published, home.store])
    edited_copies = home.directory.glob(_EDITED_COPY_PATTERN)
    combined_size = _sum_file_sizes([home.published, home.private, *edited_copies])
    return {
        "the warehouse's two copies": warehouse_size,
        "payloads": _sum_file_sizes([home.payloads]),
        "inbox": _sum_file_sizes([home.inbox]),
        "copies set aside": backup_size,
        "records and logs": max(combined_size - warehouse_size - backup_size, 0),
    }


def _is_protected(home: Home, target: Path) -> bool:
    """Return whether `target` holds data of `home`, or is a warehouse or its WAL anywhere."""
    protected_paths = (home.published, home.store, home.private, home.payloads, home.deployments)
    return target.match("*warehouse*.duckdb*") or any(
        target.is_relative_to(path.resolve()) for path in protected_paths
    )


def _sum_file_sizes(paths: Iterable[Path]) -> int:
    """Return the total size of the files that are in `paths` or below them."""
    total_size = 0
    for path in paths:
        nested = [Path(directory, name) for directory, _, names in os.walk(path) for name in names]
        for file in nested or [path]:
            with suppress(OSError):  # A run may be moving it.
                if file.is_file():
                    total_size += file.stat().st_size
    return total_size
