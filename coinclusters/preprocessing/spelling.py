"""Fold the spellings of a category into one, and split hybrids into their parts."""

import re
import unicodedata
from functools import lru_cache

_INVISIBLE = re.compile("[\u200b-\u200d\u2060\ufeff]")
# Gaps are dropped only next to a letter and inside the word: `A-` is not `A`, nor `1-2` `12`.
_GAP = re.compile(r"(?<=[^\W\d_])[ _-]+(?=[^\W_])|(?<=\d)[ _-]+(?=[^\W\d_])")
_JOINER = re.compile(r"(?<=\w)\s*[/+]\s*(?=\w)|\s+and\s+", re.IGNORECASE)
_remember = lru_cache(maxsize=4_096)


@_remember
def tidy(text: str) -> str:
    """Return the text as it reads: no padding, doubled spaces or invisible characters."""
    return " ".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).split())


@_remember
def fold(text: str) -> str:
    """Return one form for all spellings: `SHA-256`, `sha 256` and `SHA256.` are alike."""
    folded = _GAP.sub("", tidy(tidy(text).casefold()))
    return folded.rstrip(". ") or folded


def split_hybrid(text: str) -> list[str]:
    """Return the parts of `PoW/PoS`, `PoW + Hive` or `PoW and PoS`, as spelled."""
    return _JOINER.split(tidy(text))
