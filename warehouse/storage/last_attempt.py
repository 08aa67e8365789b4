"""Record how the last run ended, for `status`.

The record is outside the database, so that it also covers a kill or a full disk. It has two
files. The holder of the writer's lock records its attempt in `attempt.json`. A run that fails
without that lock, as on its parameters, writes `early_failure.json`, which counts until a later
attempt ends. `forget` is an attempt too, so it erases the causes in both.

All times are POSIX timestamps.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from coinclusters.core.errors import CoinclustersError, StorageError
from coinclusters.core.home import Home

_INTERRUPTED_CAUSE = (
    "It was cancelled or interrupted before it finished. Run it again to finish the job."
)
_MAX_CAUSE_LENGTH = 600


class AttemptStatus(NamedTuple):
    """Whether a run is in progress, and the cause if the last finished one failed."""

    is_running: bool
    failure: str | None


class _Attempt(NamedTuple):
    """The content of `attempt.json`.

    Attributes:
        is_unfinished: The attempt is under way, or its process was interrupted.
        failure: The cause of the last failure, unless an attempt has succeeded since.
        start_time: When the attempt took the writer's lock.
        cutoff_time: `failure` supersedes the early failure of any run that started before this.
        is_idle: The attempt's success must leave `failure` and `cutoff_time` as they are.
    """

    is_unfinished: bool = False
    failure: str | None = None
    start_time: float = 0
    cutoff_time: float = 0
    is_idle: bool = False

    def mark_interrupted(self) -> _Attempt:
        """Return this attempt as one that ended in an interruption."""
        return _Attempt(
            failure=_INTERRUPTED_CAUSE, start_time=self.start_time, cutoff_time=self.start_time
        )


class _EarlyFailure(NamedTuple):
    """The content of `early_failure.json`."""

    start_time: float = 0
    cause: str | None = None


def record_start(home: Home) -> None:
    """Record that an attempt has taken the writer's lock. The last failure stays until it ends."""
    previous = _read_attempt(home) or _Attempt()
    if previous.is_unfinished:
        previous = previous.mark_interrupted()
    attempt = previous._replace(is_unfinished=True, start_time=time.time(), is_idle=False)
    _write_attempt(home, attempt)


def mark_idle_unless_written(home: Home, last_write_time: float) -> None:
    """Keep the current attempt from clearing a failure if it started after `last_write_time`."""
    if attempt := _read_attempt(home):
        _write_attempt(home, attempt._replace(is_idle=last_write_time < attempt.start_time))


def record_end(home: Home, failure: str | None) -> None:
    """Record the end of the current attempt. `failure` is its cause, or None for a success."""
    with suppress(OSError):  # The attempt then stays recorded as unfinished.
        attempt = _read_attempt(home) or _Attempt()
        if failure:
            attempt = attempt._replace(failure=failure[:_MAX_CAUSE_LENGTH], cutoff_time=time.time())
        elif not attempt.is_idle:
            attempt = attempt._replace(failure=None, cutoff_time=attempt.start_time)
        _write_attempt(home, attempt._replace(is_unfinished=False, is_idle=False))
        if _read_early_failure(home).start_time <= attempt.cutoff_time:
            _get_early_failure_path(home).unlink(missing_ok=True)


def record_early_failure(home: Home, cause: str, start_time: float) -> None:
    """Record the failure of a run that started at `start_time`, unless a later result is known.

    An attempt starts after its own run does, so this never overrides what that attempt recorded.
    """
    start_time = min(start_time, time.time())  # A remote Prefect server's clock may be ahead.
    with suppress(OSError):  # The caller reports the original error.
        attempt = _read_attempt(home) or _Attempt()
        if start_time > max(attempt.cutoff_time, _read_early_failure(home).start_time):
            home.create()
            content = json.dumps(_EarlyFailure(start_time, cause[:_MAX_CAUSE_LENGTH]))
            _get_early_failure_path(home).write_text(content, encoding="ascii")


@contextmanager
def record_failures(home: Home) -> Iterator[None]:
    """Pass an exception that leaves the block to `record_early_failure`, and raise it again."""
    start_time = time.time()
    try:
        yield
    except BaseException as error:
        record_early_failure(home, _describe_error(error), start_time)
        raise


def read_last_attempt(home: Home) -> AttemptStatus | None:
    """Return the status of the last run in `home`, or None if none is recorded."""
    attempt, early_failure = _read_attempt(home), _read_early_failure(home)
    if attempt is None:
        return AttemptStatus(False, early_failure.cause) if early_failure.cause else None
    if attempt.is_unfinished:
        from coinclusters.warehouse.storage.locks import is_locked  # Imports filelock.

        if not is_locked(home.writer_lock):
            attempt = attempt.mark_interrupted()
    is_early = early_failure.start_time > attempt.cutoff_time
    failure = early_failure.cause if is_early else attempt.failure
    return AttemptStatus(attempt.is_unfinished, failure)


def _describe_error(error: BaseException) -> str:
    if isinstance(error, CoinclustersError | StorageError):
        return str(error)
    return (
        f"{type(error).__name__}: {error}" if isinstance(error, Exception) else _INTERRUPTED_CAUSE
    )


def _get_attempt_path(home: Home) -> Path:
    return home.private / "attempt.json"


def _get_early_failure_path(home: Home) -> Path:
    return home.private / "early_failure.json"


def _read_early_failure(home: Home) -> _EarlyFailure:
    path = _get_early_failure_path(home)
    with suppress(FileNotFoundError):
        try:
            return _EarlyFailure(*json.loads(path.read_bytes()))
        except ValueError:  # The write is incomplete, as on a full disk.
            return _EarlyFailure(path.stat().st_mtime, "Its cause could not be recorded.")
    return _EarlyFailure()


def _read_attempt(home: Home) -> _Attempt | None:
    try:
        return _Attempt(*json.loads(_get_attempt_path(home).read_bytes()))
    except FileNotFoundError:
        return None
    except ValueError:
        return _Attempt(is_unfinished=True)


def _write_attempt(home: Home, attempt: _Attempt) -> None:
    # Overwrite the file instead of replacing it, since a full disk has no block for a new one.
    path = _get_attempt_path(home)
    path.touch()
    with path.open("r+", encoding="ascii") as file:
        file.write(json.dumps(attempt))
        file.truncate()
