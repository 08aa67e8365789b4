"""Escape users' text for SQL and for messages."""

import os


def decode_os_text(text: str) -> str:
    """Return the file name or argument `text`, with bytes that are not UTF-8 replaced by U+FFFD."""
    return os.fsencode(text).decode(errors="replace")


def quote_name(name: str) -> str:
    """Return `name` as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    """Return `text` as a SQL string literal, or as a concatenation if it contains NUL."""
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
