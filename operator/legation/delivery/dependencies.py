"""Which of a Target's Releases cannot be installed, for what they depend on. No I/O."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from legation.errors import Blocked, Stalled, Waiting
from legation.reasons import Reason


def obstacles(needs: Mapping[str, Sequence[str]]) -> dict[str, Blocked]:
    """`needs` has the `dependsOn` of each uniqueName."""
    found: dict[str, Blocked] = {}
    for name, needed in needs.items():
        if missing := [other for other in needed if other not in needs]:
            message = f"it depends on {missing[0]}, and no Release with that uniqueName has reached the Target."
            found[name] = Waiting(Reason.DEPENDENCY_NOT_FOUND, message)
    remaining = {name: needed for name, needed in needs.items() if needed}
    while remaining:
        try:
            TopologicalSorter(remaining).prepare()
            break
        except CycleError as error:
            cycle = error.args[1][::-1]
        message = f"dependsOn has the cycle {' -> '.join(cycle)}; take one of them out."
        found |= dict.fromkeys(cycle, Stalled(Reason.DEPENDENCY_CYCLE, message))
        remaining = {name: needed for name, needed in remaining.items() if name not in cycle}
    return found
