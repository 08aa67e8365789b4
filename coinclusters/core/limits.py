"""Limits on the size of inputs. Each is well above real use, and is listed in docs/files.md."""

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Text

MAX_FILE_BYTES = 2_000_000_000
#: JSON and workbooks take about ten times their size in memory, so their limit is lower.
MAX_DOCUMENT_BYTES = 500_000_000
MAX_ROWS = 20_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 250_000_000
MAX_SHEET_CELLS = 30_000_000
MAX_CATEGORIES = 1_000
#: Set by the JSON parser, which enforces it.
MAX_JSON_DEPTH = 200
MAX_K = 200


def check_limit(source: Text, count: int, limit: int, unit: str) -> None:
    """Check one size of an input.

    Args:
        source: The input's name in the message.
        count: Its size.
        limit: The largest allowed size.
        unit: What `count` and `limit` count, such as `rows`.

    Raises:
        CoinclustersError: If `count` exceeds `limit`.
    """
    if count > limit:
        raise CoinclustersError(
            t"{source} is over the limit of {limit:,} {unit}. "
            t"Keep only the rows and columns that you need, or a sample of the rows."
        )


def check_shape(source: Text, row_count: int, column_count: int) -> None:
    """Raise `CoinclustersError` if the table `source` has too many rows, columns or cells."""
    check_limit(source, row_count, MAX_ROWS, "rows")
    check_limit(source, column_count, MAX_COLUMNS, "columns")
    check_limit(source, row_count * column_count, MAX_CELLS, "cells")
