"""Print to the terminal. Control characters in users' text are escaped, so they have no effect."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

from click import echo

#: Control characters other than the line feed, and bidirectional overrides.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MIN_LINE_WIDTH = 30
_MAX_LINE_WIDTH = 110


def make_printable(text: str) -> str:
    """Return `text` with each control character replaced by its Python escape sequence."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def print_stdout(text: str = "") -> None:
    """Print `text`, a command's result, to standard output."""
    echo(make_printable(text))


def print_stderr(text: str) -> None:
    """Print `text`, a progress or error message, to standard error."""
    echo(make_printable(text), file=sys.stderr)


def print_wrapped(text: str, indent: int = 0) -> None:
    """Print the paragraph `text` after `indent` spaces: wrapped on a terminal, else on one line."""
    text = _format_line(text)
    margin = " " * indent
    if not sys.stdout.isatty():
        print_stdout(margin + text)
        return
    lines = textwrap.wrap(
        text,
        max(min(shutil.get_terminal_size().columns, _MAX_LINE_WIDTH), _MIN_LINE_WIDTH),
        initial_indent=margin,
        subsequent_indent=margin if indent > 2 else f"{margin}  ",
        break_on_hyphens=False,
    )
    print_stdout("\n".join(lines))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` under `header` as an indented table, with numeric columns right-aligned."""
    rows = list(rows)
    lines = [list(header), *([_format_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    numeric_flags = [
        any(isinstance(row[index], int | float) for row in rows) for index in range(len(header))
    ]
    for line in lines:
        padded = (
            cell.rjust(width) if is_numeric else cell.ljust(width)
            for cell, width, is_numeric in zip(line, widths, numeric_flags, strict=True)
        )
        print_stdout(f"  {'  '.join(padded).rstrip()}")


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.2f}"
    return _format_line(str(value))


def _format_line(text: str) -> str:
    return make_printable(text).replace("\n", " ")
