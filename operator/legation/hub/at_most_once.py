"""How a run or a change is carried out at most once, even if it is restored from a backup or copied.

Its record is tied to its UID, which a restore changes, and a restore drops its status too. Annotations outlast both. So
it is annotated `booked` before any executor may take it, and `outcome` when it ends. An object that arrives with the
first of these and has no record is kept only as a record.
"""

from collections.abc import Iterable
from typing import TypeVar

from legation.api import keys
from legation.api.base import Key
from legation.api.change import ClusterChange
from legation.api.run import AgentRun
from legation.kube.store import Store

Work = TypeVar("Work", AgentRun, ClusterChange)
Phase = TypeVar("Phase", bound=str)


def is_booked(work: AgentRun | ClusterChange) -> bool:
    """Whether an executor may take it: a backup of it from now on would not be carried out again."""
    return work.metadata.annotations.get(keys.BOOKED) == work.id


def is_restored(work: AgentRun | ClusterChange) -> bool:
    """Ask this of one that has no record."""
    return keys.BOOKED in work.metadata.annotations


def restored_phase(work: AgentRun | ClusterChange, endings: Iterable[Phase], otherwise: Phase) -> Phase:
    """How the original ended, if it had."""
    return next((phase for phase in endings if phase == work.metadata.annotations.get(keys.OUTCOME)), otherwise)


async def mark(store: Store[Work], work: Work, *, keep_id: bool, outcome: str | None) -> Work:
    """Write the annotations, if they are not there. With `keep_id`, a copy keeps the ID of its original."""
    annotations = work.metadata.annotations
    marks = {keys.BOOKED: annotations.get(keys.BOOKED, work.id) if keep_id else work.id}
    marks |= {keys.OUTCOME: outcome} if outcome else {}
    if marks.items() <= annotations.items():
        return work
    return await store.patch(work.key, work.metadata.uid, {"metadata": {"annotations": marks}})


async def is_orphan(store: Store[Work], key: Key, record_id: str) -> bool:
    """Whether the object of a record is gone or has been recreated. Only the API server is believed on that."""
    if (cached := store.get(key)) is not None and cached.id == record_id:
        return False
    live = await store.refresh(key)
    return live is None or live.id != record_id
