"""What a flow returns or raises."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from coinclusters.core.errors import CoinclustersError

NOTHING_NEW = "nothing new, since this snapshot is stored already"
SKIPPED_AS_WITHDRAWN = "skipped, since it was withdrawn (name it to take it back)"


@dataclass(frozen=True)
class Outcome:
    """The result of one input of a flow run.

    Attributes:
        source: The input's name in messages.
        run_ids: Its published runs, new or stored before.
        failures: The cause of each run that was not published.
        remark: What happened to the input, if nothing failed.
        failed_run_ids: The runs that were stored as failed or rejected.
        change_lines: By run id, what the whole flow run changed in that run's series. There is no
            entry if the run's stored comparison with its predecessor says the same.
    """

    source: str
    run_ids: tuple[int, ...] = ()
    failures: tuple[str, ...] = ()
    remark: str = "clustered"
    failed_run_ids: tuple[int, ...] = field(default=(), compare=False)
    change_lines: Mapping[int, Sequence[str]] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return f"{self.source}: {'not published' if self.failures else self.remark}"


class RunFailedError(CoinclustersError):
    """At least one input failed. `outcomes` also has those that were published."""

    def __init__(self, message: str, outcomes: Sequence[Outcome] = ()) -> None:
        super().__init__(message)
        self.outcomes = outcomes


def require_published(outcomes: list[Outcome]) -> list[Outcome]:
    """Return `outcomes`, or raise a `RunFailedError` that lists their failures."""
    causes = [
        failure if outcome.source in failure else f"{outcome.source}: {failure}"
        for outcome in outcomes
        for failure in outcome.failures
    ]
    if causes:
        raise RunFailedError("\n".join(causes), outcomes)
    return outcomes
