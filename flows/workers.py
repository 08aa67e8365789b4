"""Run independent tasks ahead of the writer: on a thread, in worker processes, or on Dask."""

import inspect
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any

from prefect.runtime import deployment
from prefect.task_runners import ProcessPoolTaskRunner
from threadpoolctl import threadpool_limits

from coinclusters.cluster.threads import MapFits
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.garbage_collection import resume_garbage_collection
from coinclusters.server.connection import set_default_server
from coinclusters.tasks.decorator import DeclaredTask, declare_task

#: A worker process takes seconds to import the libraries, which fewer items do not repay.
MIN_ITEMS_FOR_PROCESSES = 20
#: The writer handles one item at a time, and cannot keep up with more workers.
_MAX_PROCESSES = 3

#: Starts the task for an item, and returns a function that waits for its result.
type _Submit = Callable[[Any], Callable[[], Any]]


def map_in_order[T, R](
    task: DeclaredTask[[T], R], items: Iterable[T], dask: str | None, item_count: int = 0
) -> Generator[R]:
    """Yield the result of `task` for each item in order, while the next few items run ahead.

    Args:
        task: A task with one parameter.
        items: Its arguments. They are consumed lazily, so that few are in memory at once.
        dask: The address of a Dask scheduler. By default COINCLUSTERS_DASK, or else this machine.
        item_count: The number of `items`, which decides between a thread and processes.
    """
    workers: AbstractContextManager[tuple[_Submit, int]]
    process_count = min((os.process_cpu_count() or 1) - 1, _MAX_PROCESSES)
    if address := _find_dask_address(dask):
        workers = _connect_to_dask(task, address)
    elif item_count >= MIN_ITEMS_FOR_PROCESSES and process_count and _can_spawn_processes():
        workers = _start_processes(task, process_count)
    else:
        workers = _start_thread(task)
    with workers as (submit, max_pending):
        pending: deque[Callable[[], R]] = deque()
        for item in items:
            pending.append(submit(item))
            if len(pending) == max_pending:
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()


def distribute_fits(dask: str | None) -> MapFits | None:
    """Return a function that runs a large table's fits on Dask, or None without a scheduler."""

    def map_fits(function: Callable[[Any], Any], jobs: Iterable[Any]) -> list[Any]:
        return list(map_in_order(_run_fit, (partial(function, job) for job in jobs), dask))

    return map_fits if _find_dask_address(dask) else None


def _find_dask_address(dask: str | None) -> str | None:
    return dask or os.environ.get("COINCLUSTERS_DASK")


@declare_task("fit")
def _run_fit(fit: Callable[[], Any]) -> Any:
    return fit()


@contextmanager
def _start_thread(task: DeclaredTask[..., Any]) -> Iterator[tuple[_Submit, int]]:
    executor = ThreadPoolExecutor(1)
    try:
        yield lambda item: executor.submit(copy_context().run, task.fn, item).result, 2
    finally:
        executor.shutdown(cancel_futures=True)


def _can_spawn_processes() -> bool:
    """A spawned process imports the main module again, which would rerun a user's script."""
    return bool(deployment.id) or Path(sys.argv[0]).name == "coinclusters"


@contextmanager
def _start_processes(
    task: DeclaredTask[..., Any], process_count: int
) -> Iterator[tuple[_Submit, int]]:
    [parameter_name] = inspect.signature(task.fn).parameters

    def submit(item: Any) -> Callable[[], Any]:
        # A worker that starts here inherits the mask, so Ctrl-C reaches this process alone.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            future = runner.submit(task.prefect_task, {parameter_name: item})
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        return partial(wait_for_result, future, item)

    def wait_for_result(future: Any, item: Any) -> Any:
        try:
            return future.result()
        except BrokenExecutor:  # A worker was killed, so this process does the remaining items.
            return task.fn(item)

    set_default_server()  # The runner forwards the workers' events on a thread of its own.
    with ProcessPoolTaskRunner(process_count, initializer=_initialize_worker) as runner:
        yield submit, process_count + 2


def _initialize_worker() -> None:
    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    threadpool_limits(1)  # The other cores belong to the writer and the other workers.
    resume_garbage_collection()


@contextmanager
def _connect_to_dask(task: DeclaredTask[..., Any], address: str) -> Iterator[tuple[_Submit, int]]:
    try:
        from prefect_dask import PrefectDaskClient

        client = PrefectDaskClient(address, timeout=10, set_as_default=False)
    except ImportError:
        raise CoinclustersError(
            'Dask is an optional extra. Install it with: pip install ".[dask]"'
        ) from None
    except (OSError, ValueError) as error:
        raise CoinclustersError(
            f"The Dask scheduler at {address} cannot be reached ({error}). Check its address."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=60)
        except TimeoutError:
            raise CoinclustersError(f"The Dask cluster at {address} has no workers.") from None
        max_pending = 2 * max(sum(client.nthreads().values()), 1)
        yield lambda item: client.submit(task.prefect_task, item, pure=False).result, max_pending
