"""Keep the two copies of the warehouse in sync: publish, verify, compact and repair them.

Across processes, DuckDB allows a file either many readers or one writer. So the writer has a
private copy, and readers have a published one. These functions require that the caller holds the
writer's lock and has closed the private copy: copying an open file drops DuckDB's lock on it.
"""

import filecmp
import os
import shutil
import stat
import struct
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum, auto
from pathlib import Path
from typing import BinaryIO

import duckdb
import numpy as np

from coinclusters.core.errors import StorageError
from coinclusters.core.home import Home
from coinclusters.core.quoting import quote_text
from coinclusters.warehouse.storage import published
from coinclusters.warehouse.storage.files import (
    atomic_replace,
    get_temporary_path,
    get_wal_path,
    inherit_permissions,
    make_backup_path,
)
from coinclusters.warehouse.storage.published import (
    CONNECTION_CONFIG,
    HEADER_COUNT,
    HEADER_SIZE,
    STORAGE_VERSION,
)

_READ_ONLY_MODE = 0o444
_BLOCKS_OFFSET = HEADER_COUNT * HEADER_SIZE
_CHECKSUM_SEED = np.uint64(5381)
_CHECKSUM_FACTOR = np.uint64(0xBF58476D1CE4E5B9)
_WORD_SIZE = 8
_PAGES_PER_BLOCK = 64


class _CopyState(StrEnum):
    INTACT = auto()
    DAMAGED = auto()
    MISSING = auto()


def publish_private_copy(home: Home, *, is_forced: bool = False) -> Path | None:
    """Atomically replace the published copy with a copy of the private one.

    Args:
        home: The data directory.
        is_forced: Replace it even if both copies have the same headers.

    Returns:
        The path to which the published copy was moved because a user had edited it, or None.

    Raises:
        StorageError: If the new copy fails its checksums. The published copy is then unchanged.
    """
    new_headers = published.read_headers(home.store)
    old_headers = published.read_headers(home.published) if home.published.exists() else b""
    wal_path = get_wal_path(home.published)
    has_wal = wal_path.exists()
    is_up_to_date = old_headers == new_headers and published.has_fingerprint(home, old_headers)
    if is_up_to_date and not (has_wal or is_forced):
        return None
    is_edited = bool(old_headers) and (has_wal or _has_external_checkpoint(home, old_headers))
    backup_path = make_backup_path(home.directory, "edited")
    with atomic_replace(home.published) as temporary_path:
        shutil.copyfile(home.store, temporary_path)
        require_intact(home, temporary_path)
        inherit_permissions(temporary_path, home.published, _READ_ONLY_MODE)
        if is_edited:
            published.record_fingerprints(home, new_headers)
            home.published.rename(backup_path)
        else:  # The old copy stays recorded, in case the process is killed before it is replaced.
            published.record_fingerprints(home, new_headers, old_headers)
        if has_wal:
            wal_path.rename(get_wal_path(backup_path))
    published.mark_verified(home)
    return backup_path if is_edited else None


def get_compaction_marker(home: Home) -> Path:
    """Return the path of the file that exists while erased values may remain on the disk."""
    return home.private / "compact.due"


def compact_private_copy(home: Home) -> None:
    """Rewrite the checkpointed private copy without the values of its deleted rows.

    DuckDB otherwise leaves those in free blocks and in column statistics.
    """
    private_spill_directory = Path(f"{home.store}.tmp")
    with atomic_replace(home.store) as temporary_path:
        get_wal_path(temporary_path).unlink(missing_ok=True)
        config = CONNECTION_CONFIG | {"temp_directory": str(private_spill_directory)}
        with duckdb.connect(config=config) as connection:
            source, target = quote_text(str(home.store)), quote_text(str(temporary_path))
            connection.execute(  # ATTACH takes no parameters.
                f"""
                ATTACH {source} AS old (READ_ONLY);
                ATTACH {target} AS new (STORAGE_VERSION '{STORAGE_VERSION}');
                COPY FROM DATABASE old TO new;
                CHECKPOINT new;
                """
            )
        require_intact(home, temporary_path)
        inherit_permissions(temporary_path, home.store)
    # A killed DuckDB leaves its spill files, which may hold erased values too.
    for directory in (private_spill_directory, *home.directory.glob(f"{home.published.name}*.tmp")):
        shutil.rmtree(directory, ignore_errors=True)


def repair_private_copy(home: Home, notify: Callable[[str], None]) -> bool:
    """Verify both copies, and restore a damaged or missing private copy from the published one.

    Args:
        home: The data directory. It may be new, and have neither copy.
        notify: Receives a message for the user about a repair.

    Returns:
        Whether the published copy is damaged or was deleted, and so must be published again.

    Raises:
        StorageError: If one copy is damaged and the other is not intact. Nothing is changed.
    """
    with ThreadPoolExecutor() as pool:
        states = tuple(pool.map(_check_copy, (home.store, home.published)))
    private_state, published_state = states
    if _CopyState.DAMAGED in states and _CopyState.INTACT not in states:
        raise StorageError(
            f"The warehouse cannot be repaired: {home.published} is {published_state}, and "
            f"{home.store} is {private_state}. Both are left as they are. Restore a backup; or "
            "move them away, and `coinclusters rebuild` replays the inputs that payloads/ holds."
        )
    for database in (home.store, home.published):
        get_temporary_path(database).unlink(missing_ok=True)
    if private_state is _CopyState.INTACT:
        mode = home.store.stat().st_mode
        if not mode & stat.S_IWUSR:  # For example, it was copied from the published file.
            home.store.chmod(mode | stat.S_IWUSR)
    elif published_state is _CopyState.INTACT:
        _restore_private_copy(home, private_state, notify)
    else:
        get_wal_path(home.store).unlink(missing_ok=True)
    if published_state is _CopyState.INTACT:
        published.mark_verified(home)
    return published_state is _CopyState.DAMAGED or published.is_published_copy_missing(home)


def move_damaged_wal(home: Home, notify: Callable[[str], None]) -> None:
    """Move the private copy's write-ahead log to a backup path, and report it through `notify`."""
    backup_path = get_wal_path(make_backup_path(home.private, "damaged"))
    get_wal_path(home.store).rename(backup_path)
    notify(
        f"The log of an unfinished run was damaged: set it aside as {backup_path}. Run that one "
        "again."
    )


def require_intact(home: Home, database: Path) -> None:
    """Raise a `StorageError` unless `database`, a new copy in `home`, passes its checksums."""
    if not verify_checksums(database):
        raise StorageError(
            f"The warehouse in {home.directory} was damaged while this run wrote it, so nothing "
            "was published. Run it again, which repairs the damage first, and have the disk "
            "checked."
        )


def verify_checksums(database: Path) -> bool:
    """Return whether the headers and all used blocks of the file `database` are intact.

    The layout is that of storage version 1.2, to which the warehouse is pinned: one main header,
    two database headers, and then blocks of equal size. Each starts with a checksum of its other
    bytes. The file is not opened as a database, so this needs no lock.
    """
    with database.open("rb") as file:
        headers = file.read(_BLOCKS_OFFSET)
        if not _verify_headers(headers):
            return False
        # The first field counts checkpoints, so the greater database header is the active one.
        _, _, free_list_pointer, block_count, block_size = max(
            struct.unpack_from("<QQqQQ", headers, index * HEADER_SIZE + _WORD_SIZE)
            for index in (1, 2)
        )
        corrupt_blocks = {
            block_id
            for block_id in range(block_count)
            if not _verify_block(file.read(block_size), block_size)
        }
        if not corrupt_blocks:
            return True
        # A free block may hold anything, such as a partial write on a full disk.
        pages = _read_metadata_pages(file, free_list_pointer, block_size, corrupt_blocks)
        words = [word for page in pages for word in page]  # A count, and that many block ids.
        return bool(words) and corrupt_blocks <= set(words[1 : 1 + words[0]])


def _has_external_checkpoint(home: Home, published_headers: bytes) -> bool:
    """Return whether another program wrote a checkpoint to the published copy."""
    if published.has_fingerprint(home, published_headers):
        return False
    if not _verify_headers(published_headers):
        return False
    # An edit can produce the same headers as the private copy's next checkpoint.
    return not filecmp.cmp(home.published, home.store, shallow=False)


def _check_copy(database: Path) -> _CopyState:
    if not database.exists():
        return _CopyState.MISSING
    return _CopyState.INTACT if verify_checksums(database) else _CopyState.DAMAGED


def _restore_private_copy(home: Home, state: _CopyState, notify: Callable[[str], None]) -> None:
    headers, wal_path = published.read_headers(home.published), get_wal_path(home.store)
    needs_backup = state is _CopyState.DAMAGED and _may_have_unpublished_work(home, headers)
    backup_path = make_backup_path(home.private, "damaged")
    with atomic_replace(home.store) as temporary_path:
        shutil.copyfile(home.published, temporary_path)
        inherit_permissions(temporary_path, home.store)
        if needs_backup:
            home.store.rename(backup_path)
            if wal_path.exists():
                wal_path.rename(get_wal_path(backup_path))
        wal_path.unlink(missing_ok=True)
        published.record_fingerprints(home, headers)
    message = f"The private store was {state}: restored it from the published copy."
    if needs_backup:
        message += (
            f" Work that was not yet published must be run again; the old file is {backup_path}."
        )
    notify(message)


def _may_have_unpublished_work(home: Home, published_headers: bytes) -> bool:
    if get_wal_path(home.store).exists() or not published.has_fingerprint(home, published_headers):
        return True
    private_headers = published.read_headers(home.store)
    return _verify_headers(private_headers) and private_headers != published_headers


def _verify_headers(headers: bytes) -> bool:
    """Return whether `headers`, the first bytes of a DuckDB file, are complete and intact."""
    return all(
        _verify_block(headers[offset : offset + HEADER_SIZE], HEADER_SIZE)
        for offset in range(0, _BLOCKS_OFFSET, HEADER_SIZE)
    )


def _verify_block(block: bytes, expected_size: int) -> bool:
    if len(block) < expected_size:
        return False
    words = np.frombuffer(block, "<u8")
    return bool(words[0] == np.bitwise_xor.reduce(words[1:] * _CHECKSUM_FACTOR) ^ _CHECKSUM_SEED)


def _read_metadata_pages(
    file: BinaryIO, pointer: int, block_size: int, corrupt_blocks: set[int]
) -> Iterator[list[int]]:
    """Yield the words of each page of a linked list, up to its end or a corrupt block.

    A pointer has the page index in its top byte, and the block id in its other bytes.
    """
    word_count = (block_size - _WORD_SIZE) // _PAGES_PER_BLOCK // _WORD_SIZE
    page_size = word_count * _WORD_SIZE
    while pointer != -1:
        page_index, block_id = divmod(pointer, 2**56)
        if block_id in corrupt_blocks:
            return
        offset = _BLOCKS_OFFSET + block_id * block_size + _WORD_SIZE + page_index * page_size
        page = os.pread(file.fileno(), page_size, offset)
        pointer, *words = struct.unpack(f"<{word_count}q", page)
        yield words
