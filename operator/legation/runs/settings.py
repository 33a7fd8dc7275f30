"""The chart's `runs` and `worker` values."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Self

from legation.api import times
from legation.api.run import AgentRun


@dataclass(frozen=True)
class RunSettings:
    retention: timedelta
    worker_namespace: str
    worker_namespaces: frozenset[str]
    """Those whose runs the worker takes."""
    worker_limit: int

    @classmethod
    def from_flags(
        cls,
        run_retention: Annotated[str, "How long a finished run is kept."] = "168h",
        worker_namespace: Annotated[str, "The namespace of the worker's Jobs."] = "",
        worker_serves: Annotated[list[str] | None, "A namespace whose runs it takes, or *."] = None,
        worker_limit: Annotated[int, "How many runs it has at once."] = 10,
    ) -> Self:
        retention = times.duration_setting("runs.retention", run_retention, "1s", "87600h")
        return cls(retention, worker_namespace, frozenset(worker_serves or ()), worker_limit)

    def worker_serves(self, run: AgentRun) -> bool:
        return bool({"*", run.key[0]} & self.worker_namespaces)
