"""Parse JSON and JSON Lines, and convert records to a grid."""

import codecs
import re
from collections.abc import Iterator, Sequence

from pydantic_core import from_json

from coinclusters.core import limits
from coinclusters.core.errors import CoinclustersError
from coinclusters.sources.files.grid import Grid

#: Also matches a code fence or a comment, so that such a file gets a JSON error, not a CSV error.
_JSON_PREFIX = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:```json|//|/\*|\{|\[\s*(?:[\[\]{"\d]|$))')
#: The parser's error when a second document starts on a new line.
_JSON_LINES_ERROR = re.compile(r"trailing characters at line \d+ column 1")


def is_json(data: bytes) -> bool:
    """Return whether the UTF-8 text `data` starts like a JSON object or array."""
    return bool(_JSON_PREFIX.match(data))


def parse_json(data: bytes, source: str) -> object:
    """Parse `data` as one JSON document, or as JSON Lines, which gives a list of documents.

    Raises:
        CoinclustersError: If `data` is invalid, or exceeds the limit on size or nesting.
    """
    limits.check_limit(source, len(data), limits.MAX_DOCUMENT_BYTES, "bytes of JSON")
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return from_json(data)
    except ValueError as error:
        if not _JSON_LINES_ERROR.fullmatch(str(error)):
            raise _make_parse_error(error, source) from None
    documents = []
    for line_number, line in enumerate(data.splitlines(), start=1):
        try:
            if line.strip():
                documents.append(from_json(line))
        except ValueError as error:
            raise _make_parse_error(error, f"Line {line_number} of {source}") from None
    return documents


def convert_document_to_grid(document: object, source: str) -> Grid:
    """Convert a parsed JSON document to a grid. Nested objects give columns like `address.city`.

    Args:
        document: An array of records, an object that wraps one such array, or one flat record.
        source: The file's name, for messages.

    Raises:
        CoinclustersError: If `document` has any other structure.
    """
    if isinstance(document, dict):
        arrays = [value for value in document.values() if value and _is_record_list(value)]
        if len(arrays) == 1:
            document = arrays[0]
        elif not any(isinstance(value, dict | list) for value in document.values()):
            document = [document] if document else []
    if not isinstance(document, list) or not _is_record_list(document):
        raise CoinclustersError(
            f"{source} is JSON, but not a list of records. Save it as an array with an object for "
            'each row, as pandas does with to_json(orient="records").'
        )
    records = [dict(_flatten_record(record)) for record in document]
    return convert_records_to_grid(records, list_fields(records), source)


def convert_records_to_grid(
    records: Sequence[dict[str, object]], fields: list[str], source: str
) -> Grid:
    """Return a grid with a row per record and a column per field. An absent field is null."""
    limits.check_shape(source, len(records), len(fields))
    columns = ([record.get(field) for record in records] for field in fields)
    return Grid.from_values(source, [field.strip() for field in fields], columns)


def list_fields(records: Sequence[dict[str, object]]) -> list[str]:
    """Return the keys of all `records`, in order of first appearance."""
    fields: dict[str, object] = {}
    for record in records:
        fields.update(record)
    return list(fields)


def _is_record_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _flatten_record(record: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield the dotted path and value of each leaf of `record`.

    `pandas.json_normalize` would reorder the columns, and round integer ids above 2**53 in a column
    with a null.
    """
    for field, value in record.items():
        if isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{field}.")
        else:
            yield prefix + field, value


def _make_parse_error(error: ValueError, subject: str) -> CoinclustersError:
    if str(error).startswith("EOF"):
        return CoinclustersError(
            f"{subject} is truncated: its JSON is cut off ({error}). Download or export it again."
        )
    if str(error).startswith("recursion"):
        return CoinclustersError(
            f"{subject} is over the limit of {limits.MAX_JSON_DEPTH} levels of JSON nesting. "
            "Save it as an array of flat records."
        )
    return CoinclustersError(
        f"{subject} is not valid JSON: {error}. Correct it there (JSON allows no comments, code "
        "fences or trailing commas), or export it again."
    )
