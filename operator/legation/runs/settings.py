"""The chart's `runs` and `worker` values."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Self, cast, get_args

from legation.api import times
from legation.api.approval import Approval
from legation.api.run import AgentRun
from legation.errors import Failure


@dataclass(frozen=True)
class RunSettings:
    retention: timedelta
    worker_namespace: str
    worker_namespaces: frozenset[str]
    """Those whose runs the worker takes."""
    worker_limit: int
    approvals: Mapping[str, Approval]
    """What the runs of a namespace need, or of `*`."""

    @classmethod
    def from_flags(
        cls,
        run_retention: Annotated[str, "How long a finished run is kept."] = "168h",
        worker_namespace: Annotated[str, "The namespace of the worker's Jobs."] = "",
        worker_serves: Annotated[list[str] | None, "A namespace whose runs it takes, or *."] = None,
        worker_limit: Annotated[int, "How many runs it has at once."] = 10,
        run_approval: Annotated[list[str] | None, "NAMESPACE=Required or =AfterCheck, for all of its runs."] = None,
    ) -> Self:
        retention = times.duration_setting("runs.retention", run_retention, "1s", "87600h")
        approvals = {name: mode for name, _, mode in (rule.partition("=") for rule in run_approval or ())}
        if wrong := set(approvals.values()) - set(get_args(Approval)):
            raise Failure(f"runs.approval has {min(wrong)!r}; write Required or AfterCheck")
        serves = frozenset(worker_serves or ())
        return cls(retention, worker_namespace, serves, worker_limit, cast(dict[str, Approval], approvals))

    def worker_serves(self, run: AgentRun) -> bool:
        return bool({"*", run.key[0]} & self.worker_namespaces)

    def no_worker(self, run: AgentRun) -> str:
        return (
            f"The hub's worker does not serve namespace {run.key[0]}; an administrator can add it to worker.namespaces"
        )
