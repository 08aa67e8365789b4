"""Input files: list, date and name them, and read their bytes within the size limit."""

import gzip
import re
import zlib
from collections.abc import Iterable
from datetime import UTC, date, datetime
from pathlib import Path

from coinclusters.core import limits
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Parameter
from coinclusters.core.quoting import decode_os_text

#: 2024-03-01 or 20240301.
_ISO_DATE = re.compile(r"(?<!\d)(?:19|20)\d\d(-?)[01]\d\1[0-3]\d(?!\d)")
_DATA_SUFFIXES = (".csv", ".gz", ".json", ".jsonl", ".parquet", ".tsv", ".txt", ".xlsx")


_GZIP_MAGIC = b"\x1f\x8b"
_BLOCK_BYTES = 1_000_000


def list_files(paths: Iterable[Path]) -> list[Path]:
    """Expand each directory in `paths` to its data files, and return all files, oldest first.

    Raises:
        CoinclustersError: If a directory holds no data file.
    """
    files: set[Path] = set()
    for path in paths:
        if not path.is_dir():
            files.add(path)
        elif data_files := [file for file in path.iterdir() if _is_data_file(file)]:
            files.update(data_files)
        else:
            suffixes = ", ".join(_DATA_SUFFIXES)
            raise CoinclustersError(f"The directory {path} holds no data file ({suffixes}).")
    return sorted(files, key=_get_sort_key)


def infer_file_date(path: Path, as_of: date | None) -> tuple[date, bool]:
    """Return the date of the file at `path`, and whether the user stated it.

    A stated date is `as_of`, or else the date in the file's name. Without either, the date is that
    of the file's last modification, in UTC.

    Raises:
        CoinclustersError: If the name holds an invalid date, or several dates.
    """
    if as_of:
        return as_of, True
    try:
        dates = {date.fromisoformat(match[0]) for match in _ISO_DATE.finditer(path.name)}
    except ValueError:
        raise CoinclustersError(
            t"The date in the name of {path.name} does not exist. Correct it, or pass "
            t"{Parameter('as_of')}."
        ) from None
    if len(dates) > 1:
        raise CoinclustersError(
            t"The name {path.name} holds several dates. Pick one with {Parameter('as_of')}."
        )
    if dates:
        return dates.pop(), True
    return datetime.fromtimestamp(path.stat().st_mtime, UTC).date(), False


def find_date_text(path: Path) -> str | None:
    """Return the first date in the name of `path` as YYYYMMDD, or None. It is not validated."""
    match = _ISO_DATE.search(path.name)
    return match[0].replace("-", "") if match else None


def format_file_name(path: Path) -> str:
    """Return the name of `path` as valid Unicode, even if its bytes are not UTF-8."""
    return decode_os_text(path.name)


def format_paths(paths: Iterable[str]) -> str:
    """Return a label for a run's input: the name of its only path, or the number of `paths`."""
    names = [Path(path).name or path for path in paths]
    return names[0] if len(names) == 1 else f"{len(names)} paths"


def check_file_name(path: Path) -> None:
    """Raise `CoinclustersError` if the name of `path` is not UTF-8, and so cannot be stored."""
    name = format_file_name(path)
    if name != path.name:
        raise CoinclustersError(f"The name {name} is not UTF-8 text. Rename the file.")


def is_hidden(path: Path) -> bool:
    """Return whether `path` is a dotfile or the lock file of an open Office document."""
    return path.name.startswith((".", "~$"))


def read_content(path: Path) -> bytes:
    """Return the bytes of the file at `path`, decompressed if they are gzipped.

    Raises:
        CoinclustersError: If `path` is not a readable regular file, or the file is empty, damaged
            or over `limits.MAX_FILE_BYTES`.
    """
    try:
        content = _read_bytes(path)
    except FileNotFoundError:
        raise CoinclustersError(f"{path} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise CoinclustersError(f"{path} is a directory. Name a file in it.") from None
    except EOFError, gzip.BadGzipFile, zlib.error:
        raise CoinclustersError(
            f"{path} is a truncated or damaged gzip file. Download or pack it again."
        ) from None
    except OSError as error:
        raise CoinclustersError(
            f"{path} cannot be read ({error.strerror}). Check the path and its permissions."
        ) from None
    if not content or content.isspace():
        raise CoinclustersError(f"{path} is empty. Download or export it again.")
    return content


def _is_data_file(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in _DATA_SUFFIXES and not is_hidden(path)


def _get_sort_key(path: Path) -> tuple[date, float, str]:
    try:
        return infer_file_date(path, None)[0], path.stat().st_mtime, path.name
    except OSError, CoinclustersError:  # The error is reported when the file is read.
        return date.min, 0, path.name


def _read_bytes(path: Path) -> bytes:
    if path.exists() and not path.is_file() and not path.is_dir():
        raise CoinclustersError(f"{path} is a pipe or a device. Save its content to a file first.")
    limits.check_limit(str(path), path.stat().st_size, limits.MAX_FILE_BYTES, "bytes")
    with path.open("rb", buffering=0) as file:
        is_gzip = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
        file.seek(0)
        if not is_gzip:
            return file.read()
        with gzip.open(file) as stream:
            # The first pass only counts bytes, so an oversized file allocates no memory.
            size = 0
            while block := stream.read(_BLOCK_BYTES):
                size += len(block)
                limits.check_limit(str(path), size, limits.MAX_FILE_BYTES, "bytes when unpacked")
            stream.seek(0)
            return stream.read(size)
