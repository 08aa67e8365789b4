"""Clusters of coins, or of any table, that can be explained, trusted and followed over time.

Example:
    import coinclusters

    result = coinclusters.fit(frame)
    frame["cluster"] = result.labels
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from coinclusters.core.errors import CoinclustersError

if TYPE_CHECKING:
    from coinclusters.api.connection import connect
    from coinclusters.api.fit import fit
    from coinclusters.api.pickle_migration import migrate_pickle
    from coinclusters.api.result import Result

__all__ = ["CoinclustersError", "Result", "connect", "fit", "migrate_pickle"]

#: These are imported on first use: every command imports this package, and most need none of them.
_LAZY_MODULES = {
    "Result": "coinclusters.api.result",
    "connect": "coinclusters.api.connection",
    "fit": "coinclusters.api.fit",
    "migrate_pickle": "coinclusters.api.pickle_migration",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
