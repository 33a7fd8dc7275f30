"""An AgentRun's status. No I/O."""

from datetime import datetime

from legation.api import conditions, times
from legation.api.base import Condition
from legation.api.conditions import READY, RECONCILING, STALLED, SUCCEEDED
from legation.api.run import OUTPUT_STORED, Phase
from legation.errors import Blocked
from legation.hub.run_records import RunRecord
from legation.reasons import Reason
from legation.runs import output

WORKER = "hub-worker"
_STAGES = {
    "inventory": (Reason.READING_INVENTORY, "Its inventory is being read, to route it"),
    "check": (Reason.CHECKING, "It is run with check and diff, for its approver"),
}


def describe(
    record: RunRecord | None, waiting: Blocked | None, now: datetime
) -> tuple[list[Condition], dict[str, object]]:
    phase, reason, message = _state(record, waiting, now)
    message = f"{message.rstrip('.')}." if message else ""
    if lost := record and record.ending and output.loss(record.output):
        message = f"{message} {lost}".lstrip()
    fine = phase in ("Booked", "Succeeded") and waiting is None
    found = [(conditions.true if fine else conditions.false)(READY, reason, message)]
    if not fine:
        found.append(conditions.true(STALLED if record and record.ending else RECONCILING, reason, message))
    fields: dict[str, object] = {"phase": phase, "reason": reason}
    if record is None:
        return found, fields
    slot, lease, ending, review = record.slot, record.lease, record.ending, record.review
    if ending is not None:
        found.append((conditions.true if fine else conditions.false)(SUCCEEDED, reason, message))
    if lost:
        found.append(conditions.false(OUTPUT_STORED, Reason.OUTPUT_LOST, lost))
    elif record.output.refusal:
        held = (
            f"Its executor keeps the output until the run ends, and offers it again: {output.explain(record.output)}."
        )
        found.append(conditions.false(OUTPUT_STORED, Reason.OUTPUT_REFUSED, held))
    moments = {
        "not_before": slot and slot.opens,
        "not_after": slot and slot.closes,
        "start_time": lease.started_at if lease and record.stage is None else None,
        "end_time": ending and ending.at,
    }
    return found, {
        **fields,
        **{name: moment.replace(microsecond=0) if moment else None for name, moment in moments.items()},
        "executor": (record.host if record.host_key else WORKER) if slot and record.stage != "inventory" else None,
        "commit": record.tree.commit if record.tree else None,
        "content_digest": record.tree.digest if record.tree else None,
        "recap": ending.recap if ending else (),
        "failures": ending.failures if ending else (),
        "suggested_limits": ending.suggested_limits if ending else (),
        "approval": review and review.mode,
        "preview_digest": review and review.preview,
        "output_digest": review and review.output,
        "check_recap": (review and review.check) or (),
    }


def _state(record: RunRecord | None, waiting: Blocked | None, now: datetime) -> tuple[Phase, str, str]:
    if record is not None and (ending := record.ending) is not None:
        return ending.phase, ending.reason, ending.message
    if record is not None and record.stage is not None:
        return "Pending", *((waiting.reason, str(waiting)) if waiting else _STAGES[record.stage])
    if record is not None and record.awaits_approval:
        return "AwaitingApproval", Reason.AWAITING_APPROVAL, "See `legation run show`, and approve or reject it"
    if record is not None and record.lease is not None:
        if waiting is not None:
            return "Running", waiting.reason, str(waiting)
        return "Running", Reason.RUNNING, "Follow it with `legation run logs -f`"
    opens = record.slot.opens if record and record.slot and now < record.slot.opens else None
    if waiting is not None:
        return "Booked" if opens else "Pending", waiting.reason, str(waiting)
    if opens is not None:
        return "Booked", Reason.BOOKED, f"It starts at {times.stamp(opens)}"
    return "Pending", Reason.QUEUED, "It waits for its executor to take it"
