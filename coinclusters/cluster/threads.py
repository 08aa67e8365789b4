"""Parallel work whose results do not depend on the number of threads.

A threaded BLAS splits a product differently for each thread count, which changes its rounding.
So BLAS is held to one thread, and the work is cut into fixed jobs instead.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

MapFits = Callable[[Callable[[Any], Any], list[Any]], list[Any]]

ROWS_PER_JOB = 65_536

_lock = threading.Lock()
_limit = ExitStack()
_holders = 0


@cache
def _find_blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread. The setting is the process's, so the last holder restores it."""
    global _holders
    with _lock:
        if _holders == 0:
            _limit.enter_context(_find_blas().limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.close()


def map_threads[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job]
) -> list[Result]:
    """Apply `function` to each job on this machine's cores, keeping the order."""
    workers = min(len(jobs), os.cpu_count() or 1, 8)
    if workers <= 1:
        return [function(job) for job in jobs]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, jobs))


def cut_slices(length: int, step: int = ROWS_PER_JOB) -> list[slice]:
    """Consecutive slices of at most `step` that cover `length`."""
    return [slice(start, start + step) for start in range(0, length, step)]
