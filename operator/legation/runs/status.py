"""An AgentRun's status. No I/O."""

from datetime import datetime

from legation.api import conditions, times
from legation.api.base import Condition
from legation.api.conditions import READY, RECONCILING, STALLED, SUCCEEDED
from legation.api.run import OUTPUT_STORED, Phase
from legation.errors import Blocked
from legation.runs import output
from legation.runs.bookings import Booking

WORKER = "hub-worker"


def describe(
    booking: Booking | None, waiting: Blocked | None, now: datetime
) -> tuple[list[Condition], dict[str, object]]:
    phase, reason, message = _state(booking, waiting, now)
    message = f"{message.rstrip('.')}." if message else ""
    if lost := booking and booking.ending and output.loss(booking.output):
        message = f"{message} {lost}".lstrip()
    fine = phase in ("Booked", "Succeeded") and waiting is None
    found = [(conditions.true if fine else conditions.false)(READY, reason, message)]
    if not fine:
        found.append(conditions.true(STALLED if booking and booking.ending else RECONCILING, reason, message))
    fields: dict[str, object] = {"phase": phase, "reason": reason}
    if booking is None:
        return found, fields
    slot, lease, ending = booking.slot, booking.lease, booking.ending
    if ending is not None:
        found.append((conditions.true if fine else conditions.false)(SUCCEEDED, reason, message))
    if lost:
        found.append(conditions.false(OUTPUT_STORED, "OutputLost", lost))
    elif booking.output.refusal:
        held = (
            f"Its executor keeps the output until the run ends, and offers it again: {output.explain(booking.output)}."
        )
        found.append(conditions.false(OUTPUT_STORED, "OutputRefused", held))
    moments = {
        "not_before": slot and slot.opens,
        "not_after": slot and slot.closes,
        "start_time": lease and lease.started_at,
        "end_time": ending and ending.at,
    }
    return found, {
        **fields,
        **{name: moment.replace(microsecond=0) if moment else None for name, moment in moments.items()},
        "executor": (booking.host if booking.host_key else WORKER) if slot else None,
        "commit": booking.tree.commit if booking.tree else None,
        "recap": ending.recap if ending else (),
    }


def _state(booking: Booking | None, waiting: Blocked | None, now: datetime) -> tuple[Phase, str, str]:
    if booking is not None and (ending := booking.ending) is not None:
        return ending.phase, ending.reason, ending.message
    if booking is not None and booking.lease is not None:
        if waiting is not None:
            return "Running", waiting.reason, str(waiting)
        return "Running", "Running", "Follow it with `legation run logs -f`"
    opens = booking.slot.opens if booking and booking.slot and now < booking.slot.opens else None
    if waiting is not None:
        return "Booked" if opens else "Pending", waiting.reason, str(waiting)
    if opens is not None:
        return "Booked", "Booked", f"It starts at {times.stamp(opens)}"
    return "Pending", "Queued", "It waits for its executor to take it"
