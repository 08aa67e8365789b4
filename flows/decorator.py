"""How every flow is declared, whether a command, a deployment or Python starts it."""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from typing import IO, Any

from prefect import Flow
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext
from prefect.runtime import deployment, flow_run
from pydantic_core import to_jsonable_python

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.home import Home
from coinclusters.core.messages import (
    Message,
    get_spelling,
    make_flow_spelling,
    spell_flag,
    use_spelling,
)
from coinclusters.server.connection import connect_to_server
from coinclusters.server.crashes import acquire_run_lock, defer_crash_detection, mark_crashed_runs
from coinclusters.server.environment import bypass_proxies
from coinclusters.server.prefect_internals import FLOW_VERSION
from coinclusters.server.records import register_default_database
from coinclusters.tasks.decorator import INTERRUPTIONS, propagate_interruptions
from coinclusters.tasks.run_records import install_error_filter
from coinclusters.warehouse.storage.last_attempt import record_early_failure, record_failures

#: A run's lock must outlast the flow's function, because Prefect records the final state after it.
#: A deployment's run has its own process, and keeps its lock in the default list until that exits.
_run_locks: ContextVar[list[IO[bytes]]] = ContextVar("run_locks", default=[])  # noqa: B039


class Workflow[**P, R](Flow[P, R]):
    """A Prefect flow that connects to a server of its data directory when it is called directly.

    Prefect itself would start a server on ~/.prefect, and without a password.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        home = _find_home(self.fn, args, kwargs)
        with record_failures(home), ExitStack() as stack:
            if not FlowRunContext.get():
                stack.enter_context(connect_to_server(home))
            locks: list[IO[bytes]] = []
            stack.callback(_release_run_locks, home, locks)
            stack.enter_context(_run_locks.set(locks))
            return super().__call__(*args, **kwargs)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return `parameters` as JSON values. Prefect's own method imports FastAPI for this."""
        return to_jsonable_python(parameters, fallback=repr)


def flow[**P, R](*, name: str, **options: Any) -> Callable[[Callable[P, R]], Flow[P, R]]:
    """Return a decorator that makes a function with a parameter `home` a `Workflow`.

    The flow records its failures for `status`, is marked as Crashed if its process is killed, and
    spells the parameters in its messages for the interface that started it.

    Args:
        name: The flow's name.
        options: Further options of Prefect's `flow`.
    """
    install_error_filter()
    defaults: dict[str, Any] = {
        "version": FLOW_VERSION,
        "persist_result": False,
        "on_failure": [_record_failed_state],
        "on_crashed": [_record_failed_state],
        "on_cancellation": [_record_failed_state],
    }

    def decorate(function: Callable[P, R]) -> Flow[P, R]:
        call_function = propagate_interruptions(function)

        @wraps(function)
        def run_function(*args: P.args, **kwargs: P.kwargs) -> R:
            bypass_proxies()
            home = _find_home(function, args, kwargs)
            with record_failures(home), _use_flow_spelling(function), _track_run(home):
                return call_function(*args, **kwargs)

        return Workflow(run_function, name=name, **(defaults | options))

    return decorate


def _find_home(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Home:
    positional_arguments = dict(zip(inspect.signature(function).parameters, args, strict=False))
    return Home((positional_arguments | kwargs).get("home"))


@contextmanager
def _use_flow_spelling(function: Callable[..., Any]) -> Iterator[None]:
    """Make messages name the parameters of `function`, unless a command has started the flow."""
    if get_spelling() is spell_flag:
        yield
        return
    fields = inspect.signature(function).parameters
    with use_spelling(make_flow_spelling(fields, is_form=bool(deployment.id))):
        try:
            yield
        except CoinclustersError as error:
            error.message = Message(str(error))  # Prefect and the caller read it after the block.
            raise


@contextmanager
def _track_run(home: Home) -> Iterator[None]:
    """Lock the current run's file, so that a killed process can be told from a cancelled one."""
    if FlowRunContext.get():
        with suppress(OSError):  # The flow fails on the same cause, with a better message.
            _run_locks.get().append(acquire_run_lock(home, flow_run.id))
            mark_crashed_runs(home)
            register_default_database(home, flow_run.id)  # For `forget`.
    try:
        yield
    except INTERRUPTIONS:
        if deployment.id:
            defer_crash_detection(home, flow_run.id)
        raise


def _release_run_locks(home: Home, locks: list[IO[bytes]]) -> None:
    for lock in locks:
        lock.close()
    with suppress(Exception):  # If the server has stopped, the next one deletes the files.
        mark_crashed_runs(home)


def _record_failed_state(flow: Flow[..., Any], flow_run: FlowRun, state: State) -> None:
    """A state hook for a run that ends before its function starts, as on invalid parameters."""
    directory = flow_run.parameters.get("home")
    record_early_failure(
        Home(directory if isinstance(directory, str) else None),
        state.message or "It was cancelled.",
        flow_run.start_time.timestamp() if flow_run.start_time else time.time(),
    )
