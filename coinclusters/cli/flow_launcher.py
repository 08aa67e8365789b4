"""Run a flow for a command: connect it to a Prefect server, and print its progress and results."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.garbage_collection import resume_garbage_collection
from coinclusters.core.home import Home
from coinclusters.core.terminal import make_printable, print_stderr
from coinclusters.runs.outcomes import Outcome, RunFailedError
from coinclusters.server.connection import connect_to_server, is_managed_server
from coinclusters.server.crashes import start_watchdog
from coinclusters.server.environment import prepare_environment
from coinclusters.server.process import find_serve_address, start_server
from coinclusters.warehouse.storage.last_attempt import record_failures

if TYPE_CHECKING:
    from rich.progress import Progress

_MAX_TASK_NAME_LENGTH = 40


def launch_flow(entrypoint: str, home: Home, parameters: dict[str, Any]) -> None:
    """Run a flow in this process, and print its results.

    It reports to the first of PREFECT_API_URL, the `serve` of `home`, the server in the user's
    Prefect profile, and a temporary server.

    Args:
        entrypoint: The flow, as `module:name`. It is imported while a temporary server starts,
            because the two take equally long.
        home: The data directory.
        parameters: The flow's other parameters.
    """
    prepare_environment(home)
    if serve_address := find_serve_address(home, os.environ.get("PREFECT_API_URL")):
        os.environ.update(serve_address.get_client_environment())
    signal.signal(signal.SIGTERM, _exit_on_signal)
    with record_failures(home), ExitStack() as stack:
        temporary_server = None
        if not os.environ.get("PREFECT_API_URL"):
            print_stderr("Starting Prefect.")
            temporary_server = stack.enter_context(start_server(home))
        flow = _import_flow(entrypoint)
        resume_garbage_collection()
        stack.enter_context(connect_to_server(home, temporary_server))
        if not is_managed_server(home):
            stack.enter_context(start_watchdog(home))
        try:
            with _display_progress():
                outcomes = flow(**parameters, home=str(home.directory))
        except RunFailedError as error:
            _print_results(home, error.outcomes)
            raise
        _print_results(home, outcomes)


def _import_flow(entrypoint: str) -> Callable[..., list[Outcome]]:
    try:
        return resolve_name(entrypoint)
    except ImportError as error:
        raise CoinclustersError(
            f"A module could not be imported ({error}). Reinstall coinclusters and what it "
            "depends on."
        ) from None


def _exit_on_signal(signal_number: int, _frame: object) -> None:
    """Exit by an exception, so that the records of the interrupted run are still sent."""
    print_stderr("Stopped.")
    sys.exit(128 + signal_number)


def _print_results(home: Home, outcomes: Sequence[Outcome]) -> None:
    """Import DuckDB only now, so that it does not delay the start of the server."""
    from coinclusters.cli.results import print_outcomes

    print_outcomes(home, outcomes)


@contextmanager
def _display_progress() -> Iterator[None]:
    """Print the flow's messages. On a terminal, a bar shows the last task and the inputs done."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    bar = Progress(
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    )
    handler, logger = _ProgressHandler(bar), logging.getLogger("prefect")
    logger.addHandler(handler)
    try:
        with bar:
            yield
    finally:
        logger.removeHandler(handler)


class _ProgressHandler(logging.Handler):
    """Print the records of `log_user_message`. Other records only update the text of `bar`."""

    def __init__(self, bar: Progress) -> None:
        super().__init__()
        self._bar = bar
        self._bar_id = bar.add_task("Starting", total=None)

    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "is_for_user", False):
            if task_name := getattr(record, "task_run_name", None):
                description = make_printable(task_name)[:_MAX_TASK_NAME_LENGTH]
                self._bar.update(self._bar_id, description=description)
            return
        done_count, total_count = getattr(record, "progress", None) or (0, 0)
        if total_count > 1:
            self._bar.update(self._bar_id, completed=done_count, total=total_count)
            print_stderr(f"[{done_count}/{total_count}] {record.getMessage()}")
        else:
            print_stderr(record.getMessage())
