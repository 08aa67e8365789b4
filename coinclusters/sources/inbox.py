"""The inbox directory: find its new files, and archive them in `done/` or `failed/`."""

import re
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psutil

from coinclusters.sources.input_files import format_file_name, is_hidden

_PARTIAL_FILE_SUFFIXES = {".crdownload", ".download", ".filepart", ".part", ".partial", ".tmp"}
_REASON_SUFFIX = ".reason.txt"
#: Leaves room for a counter and `_REASON_SUFFIX` within the file system's limit of 255 bytes.
_MAX_NAME_BYTES = 230
#: The start of a reason file's last line. The flow run's id follows it.
_RETRY_HINT = "To try it again, move it back to the inbox or retry the run "


@dataclass(frozen=True)
class FailureReason:
    """The content of a reason file in `failed/`.

    Attributes:
        path: The path of the reason file.
        message: Why the input file failed.
        flow_run_id: The flow run that wrote the reason, if the file names one.
    """

    path: Path
    message: str
    flow_run_id: str | None


class _FileState(NamedTuple):
    size: int
    changed_at: float


def find_finished_files(inbox: Path, quiet_seconds: float) -> list[Path]:
    """Return the files in `inbox` that are completely written.

    Such a file has not changed for `quiet_seconds`, and no process has it open for writing. The
    call sleeps for up to `quiet_seconds`, and creates `inbox` if it does not exist.
    """
    inbox.mkdir(exist_ok=True)
    initial_states = _read_file_states(inbox)
    if not initial_states:
        return []
    last_change = max(state.changed_at for state in initial_states.values())
    time.sleep(min(max(last_change + quiet_seconds - time.time(), 0), quiet_seconds))
    open_paths = _find_paths_open_for_writing()
    return [
        path
        for path, state in _read_file_states(inbox).items()
        if initial_states.get(path) == state and str(path.resolve()) not in open_paths
    ]


def is_inbox_empty(inbox: Path) -> bool:
    """Return whether no file is pending. An unreadable `inbox` gives False, so a run reports it."""
    try:
        return not _read_file_states(inbox)
    except OSError:
        return False


def archive_file(path: Path, reason: str | None, flow_run_id: str | None = None) -> None:
    """Move a file from the inbox to `done/` or `failed/`, without overwriting any file.

    Args:
        path: The file.
        reason: Why it failed, which is written to a reason file beside it. None if it succeeded.
        flow_run_id: The flow run whose retry should restore the failed file.
    """
    directory = path.parent / ("failed" if reason else "done")
    directory.mkdir(exist_ok=True)
    target = _find_unused_path(directory, path)
    if reason:
        text = f"{reason}\n"
        if flow_run_id:
            text += f"{_RETRY_HINT}{flow_run_id}.\n"
        Path(f"{target}{_REASON_SUFFIX}").write_text(text, encoding="utf-8")
    path.rename(target)


def restore_failed_files(inbox: Path, flow_run_id: str) -> list[Path]:
    """Move the failed files of `flow_run_id` back to `inbox`, and return their new paths."""
    restored_paths = []
    for path, reason in read_failure_reasons(inbox).items():
        if path.is_file() and reason.flow_run_id == flow_run_id:
            restored_paths.append(path.rename(_find_unused_path(inbox, path)))
            reason.path.unlink()
    return restored_paths


def list_inbox_files(inbox: Path) -> list[Path]:
    """Return the input files in `inbox`, `done/` and `failed/`, without the reason files."""
    paths = {*inbox.glob("*"), *inbox.glob("done/*"), *inbox.glob("failed/*")}
    reason_paths = {reason.path for reason in read_failure_reasons(inbox).values()}
    return sorted(path for path in paths - reason_paths if path.is_file())


def read_failure_reasons(inbox: Path) -> dict[Path, FailureReason]:
    """Return each reason in `failed/` by the path of its input file, which may no longer exist."""
    reasons = {}
    for path in filter(Path.is_file, sorted(inbox.glob(f"failed/?*{_REASON_SUFFIX}"))):
        if Path(f"{path}{_REASON_SUFFIX}").exists():  # An input file whose name has this suffix.
            continue
        message, flow_run_id = path.read_text(encoding="utf-8", errors="replace"), None
        if hint := re.search(rf"{re.escape(_RETRY_HINT)}(\S+)\.\n\Z", message):
            message, flow_run_id = message[: hint.start()], hint[1]
        input_path = path.with_name(path.name.removesuffix(_REASON_SUFFIX))
        reasons[input_path] = FailureReason(path, message.rstrip("\n"), flow_run_id)
    return reasons


def _find_unused_path(directory: Path, path: Path) -> Path:
    """Return a new path in `directory` with the name of `path`: `a.csv`, or else `a.2.csv`."""
    name = Path(format_file_name(path).encode()[-_MAX_NAME_BYTES:].decode(errors="ignore"))
    target, counter = directory / name, count(2)
    while target.exists():
        target = directory / f"{name.stem}.{next(counter)}{name.suffix}"
    return target


def _read_file_states(inbox: Path) -> dict[Path, _FileState]:
    states = {}
    for path in inbox.iterdir():
        if path.is_file() and not is_hidden(path) and path.suffix not in _PARTIAL_FILE_SUFFIXES:
            status = path.stat()
            states[path] = _FileState(status.st_size, max(status.st_mtime, status.st_ctime))
    return states


def _find_paths_open_for_writing() -> set[str]:
    return {
        file.path
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if getattr(file, "mode", "w") != "r"  # psutil reports the mode only on Linux.
    }
