"""Keep the garbage collector from scanning imported modules, which never become garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

#: Far above Python's default, because a parsed coin list is many small objects and no garbage.
_ALLOCATION_THRESHOLD = 50_000


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Disable the collector for a process's main function, and spare its final pass at exit.

    A process that does more than a short query calls `resume_garbage_collection` after its imports.
    """
    gc.disable()
    try:
        yield
    finally:
        resume_garbage_collection()


def resume_garbage_collection() -> None:
    """Enable the collector, and exclude from it all objects that exist now."""
    gc.freeze()
    gc.set_threshold(_ALLOCATION_THRESHOLD)
    gc.enable()
