"""How every task is declared: its settings, its handling of signals, and its log messages."""

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, cast

from prefect import Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import TerminationSignal
from prefect.runtime import deployment
from prefect.utilities.annotations import opaque

from coinclusters.core.errors import CoinclustersError, StorageError
from coinclusters.core.messages import Text

EXPECTED_ERRORS = (CoinclustersError, StorageError)
INTERRUPTIONS = (KeyboardInterrupt, TerminationSignal)

_are_tasks_enabled = ContextVar("are_tasks_enabled", default=True)


class DeclaredTask[**P, R]:
    """A Prefect task that is called like the function `fn` that it wraps.

    Arguments are passed as `opaque`. Otherwise Prefect would search every fitted model and parsed
    document for futures, which takes longer than most steps do.
    """

    def __init__(self, prefect_task: Task[P, R]) -> None:
        self.prefect_task = prefect_task
        self.fn = prefect_task.fn

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if not _are_tasks_enabled.get():
            return self.fn(*args, **kwargs)
        call = cast(Callable[..., R], self.prefect_task)
        return call(*map(opaque, args), **{name: opaque(value) for name, value in kwargs.items()})

    def with_options(self, **options: Any) -> DeclaredTask[P, R]:
        """Return a copy with other Prefect options, such as `retries`."""
        return DeclaredTask(self.prefect_task.with_options(**options))


def declare_task[**P, R](
    name: str, subject: str = "", **options: Any
) -> Callable[[Callable[P, R]], DeclaredTask[P, R]]:
    """Return a decorator that makes a function a Prefect task.

    Results are neither cached nor persisted: the warehouse decides what is new, and hashing a
    frame is slow.

    Args:
        name: The task's name.
        subject: A format string over the function's parameters, which follows `name` in the UI.
        options: Further options of Prefect's `task`.
    """
    decorate: Any = task(
        name=name,
        task_run_name=f"{name} {subject}".strip(),
        cache_policy=NO_CACHE,
        persist_result=False,
        **options,
    )
    return lambda function: DeclaredTask(decorate(propagate_interruptions(function)))


@contextmanager
def disable_tasks() -> Iterator[None]:
    """Within the block, call each task as a plain function, which leaves no record in Prefect."""
    with _are_tasks_enabled.set(False):
        yield


def propagate_interruptions[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Wrap `function` so that a signal which interrupts a DuckDB query is raised as that signal."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if not _is_interrupted_query(error):
                raise
            # A runner stops its runs with SIGTERM. Anywhere else, that could kill a notebook.
            if deployment.id:
                raise TerminationSignal(signal.SIGTERM) from None
            raise KeyboardInterrupt from None

    return call


def is_interruption(error: BaseException) -> bool:
    """Return whether `error` stands for Ctrl-C or a cancellation."""
    return isinstance(error, INTERRUPTIONS) or _is_interrupted_query(error)


def log_user_message(
    message: Text, *, level: int = logging.INFO, progress: tuple[int, int] | None = None
) -> None:
    """Log to the current run in Prefect. A command prints these records, and no others.

    Args:
        message: The text.
        level: The logging level.
        progress: The number of inputs that are done, and their total, for the progress bar.
    """
    extra = {"is_for_user": True, "progress": progress}
    get_run_logger().log(level, "%s", str(message), extra=extra)


def _is_interrupted_query(error: BaseException | None) -> bool:
    """DuckDB catches a signal's exception, and raises this RuntimeError instead."""
    while error and not (type(error) is RuntimeError and str(error) == "Query interrupted"):
        error = error.__context__
    return error is not None
