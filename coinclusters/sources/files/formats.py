"""Detect a file's format and text encoding from its content, and call that format's reader."""

import codecs
import re
from collections.abc import Callable, Collection

import chardet

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Message, Parameter, Text
from coinclusters.sources.files.delimited import read_delimited
from coinclusters.sources.files.grid import Grid
from coinclusters.sources.files.json_records import convert_document_to_grid, is_json, parse_json
from coinclusters.sources.options import ReadOptions

_PARQUET_MAGIC = b"PAR1"
_ZIP_MAGIC = b"PK\x03\x04"
_MARKUP_PREFIXES = (b"<!", b"<?xml", b"<html")
_PREFIX_BYTES = 1_000
#: chardet ranks Big5 first for mostly numeric text with a few accents, such as "Zürich, Besançon".
_EXCLUDED_ENCODINGS = ("big5hkscs",)
_UTF8_COMPATIBLE_CODECS = ("ascii", "utf-8", "utf-8-sig")
_ENCODING = Parameter("encoding")


def read_grid(
    content: bytes,
    source: str,
    *,
    options: ReadOptions | None = None,
    text_columns: Collection[str] = (),
    expected_headers: Collection[str] = (),
    convert_document: Callable[[object, str], Grid] = convert_document_to_grid,
) -> Grid:
    """Read delimited text, JSON, xlsx or Parquet into untyped columns.

    Args:
        content: The file's bytes, not compressed.
        source: The file's name, for messages.
        options: The user's `sheet`, `encoding` and `header_row`.
        text_columns: Columns that must keep their exact text even if it looks numeric.
        expected_headers: Names that the header is known to hold.
        convert_document: Converts a parsed JSON document and `source` to a grid.

    Raises:
        CoinclustersError: If the file has another format, is malformed, or exceeds a limit, or if
            the codec is unknown, or a byte is invalid in the detected encoding.
    """
    options = options or ReadOptions()
    # The binary readers are imported on demand, so that reading text does not load their libraries.
    if content.startswith(_PARQUET_MAGIC) and b"\x00" in content[:_PREFIX_BYTES]:
        from coinclusters.sources.files.arrow import read_parquet

        return read_parquet(content, source)
    if content.startswith(_ZIP_MAGIC):
        from coinclusters.sources.files.workbooks import read_workbook

        return read_workbook(content, source, expected_headers, options)

    data, encoding_notes = _convert_to_utf8(content, source, options.encoding)
    if _is_markup(data):
        raise CoinclustersError(
            f"{source} is a web page or XML, perhaps an error page saved in place of the data. "
            "Save the table as CSV (UTF-8), JSON, xlsx or Parquet."
        )
    if is_json(data) and options.header_row is None:
        grid = convert_document(parse_json(data, source), source)
    else:
        grid = read_delimited(data, source, text_columns, expected_headers, options.header_row)
    grid.notes = [*encoding_notes, *grid.notes]
    return grid


def _is_markup(data: bytes) -> bool:
    prefix = data[:_PREFIX_BYTES].removeprefix(codecs.BOM_UTF8)
    return prefix.lstrip().lower().startswith(_MARKUP_PREFIXES)


def _convert_to_utf8(content: bytes, source: str, encoding: str | None) -> tuple[bytes, list[Text]]:
    """Transcode `content` from the codec `encoding`, or else from the detected one.

    Returns:
        The UTF-8 bytes, which may start with a byte order mark, and a list of notes. A note names
        any encoding other than UTF-8.
    """
    codec = encoding or _detect_encoding(content, source)
    try:
        text = content.decode(codec, errors="replace" if encoding else "strict")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise CoinclustersError(
            t"Line {line_number} of {source} holds a byte that is not valid {codec}. Correct that "
            t"line, or pass {Parameter('encoding', codec)} to read such bytes as \ufffd."
        ) from None
    except LookupError, ValueError:
        raise CoinclustersError(
            t"There is no text encoding {codec!r}. Give {_ENCODING} a name such as utf-8 or cp1252."
        ) from None
    if encoding and (lost_count := text.count("\ufffd")):
        note: Text = f"{lost_count:,} byte(s) of {source} are not {codec}, and were read as \ufffd."
    elif codecs.lookup(codec).name in _UTF8_COMPATIBLE_CODECS:
        return content, []
    elif encoding:
        note = f"{source} was read as {codec}."
    else:
        word = _find_non_ascii_word(text)
        subject = f"its text, such as {word!r}," if word else "its text"
        note = Message(
            t"{source} was read as {codec}. If {subject} looks wrong, name the encoding with "
            t"{_ENCODING}."
        )
    return text.encode(errors="replace"), [note]


def _detect_encoding(content: bytes, source: str) -> str:
    encoding = chardet.detect(
        content,
        max_bytes=len(content),  # The first non-ASCII byte may be in the last row.
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=_EXCLUDED_ENCODINGS,
        prefer_superset=False,  # Otherwise ASCII is reported as Windows-1252.
    )["encoding"]
    if encoding is None:
        raise CoinclustersError(
            t"{source} is a binary file, such as an old .xls or a password-protected workbook. "
            t"Save the table as CSV (UTF-8), JSON, xlsx or Parquet. If it is text, name its "
            t"encoding with {_ENCODING}."
        )
    # UTF-8 with one corrupt byte is valid in a legacy encoding too, which would garble all of it.
    is_legacy = codecs.lookup(encoding).name not in _UTF8_COMPATIBLE_CODECS
    return "utf-8" if is_legacy and _is_mostly_utf8(content) else encoding


def _is_mostly_utf8(content: bytes) -> bool:
    """Return whether valid non-ASCII characters are at least as common as invalid bytes."""
    text = content.decode(errors="ignore")
    non_ascii_count = len(text) - len(text.encode("ascii", errors="ignore"))
    return 0 < len(content) - len(text.encode()) <= non_ascii_count


def _find_non_ascii_word(text: str) -> str | None:
    """Return the word around the first non-ASCII character, where a wrong encoding would show."""
    match = re.search(r"[^\x00-\x7f]", text)
    if match is None:
        return None
    context = text[max(match.start() - 20, 0) : match.end() + 20]
    return next(word for word in re.split(r'[\t\r\n ,;|"]', context) if not word.isascii())
