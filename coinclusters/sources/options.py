"""The options that override the table reader's detection."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from coinclusters.core.strict_model import StrictModel


def _convert_to_strings(value: Any) -> tuple[str, ...]:
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        value = [value]
    return tuple(str(item) for item in value)


#: Accepts one value or several, and numbers too, since a frame's columns may be named 0, 1, 2.
StringTuple = Annotated[tuple[str, ...], BeforeValidator(_convert_to_strings)]
_CoercedString = Annotated[str, Field(coerce_numbers_to_str=True)]


class ReadOptions(StrictModel):
    """How to read a table. Anything unset is detected from the table.

    A recipe stores these options, so that new rows are read in the same way.

    Attributes:
        key: The column that identifies the rows. It does not apply to coins.
        category: Columns to read as categories.
        number: Columns to read as numbers.
        missing: Values to read as missing, in every column but the key.
        sheet: The sheet of a workbook.
        encoding: The encoding of a text file.
        header_row: The header's line or sheet row, from 1. 0 means that there is no header.
        keep_totals: Whether to keep the rows and columns that sum the others.
        per: A column to group by. The rows are aggregated to one for each of its values.
        query: A SELECT that transforms the table, which it reads as `input`.
    """

    key: _CoercedString | None = None
    category: StringTuple = ()
    number: StringTuple = ()
    missing: StringTuple = ()
    sheet: _CoercedString | None = None
    encoding: str | None = None
    header_row: int | None = Field(default=None, ge=0)
    keep_totals: bool = False
    per: _CoercedString | None = None
    query: str | None = None

    @property
    def explicit_read_options(self) -> dict[str, Any]:
        """The fields of `ReadOptions` that differ from their defaults, without a subclass's."""
        return self.model_dump(include=set(ReadOptions.model_fields), exclude_defaults=True)
