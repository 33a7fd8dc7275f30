"""The phases of a CA rotation, as changes to the installation's Secret. Pure decisions that take `now`.

`ca` is always the CA that signs the gateway's certificate. `next` waits its turn, and `old` has had it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from legation import pki
from legation.api import keys, names
from legation.api.base import Changeable
from legation.api.trust import Phase
from legation.hub import record_format

_STATE = "rotation.v1.json"
_LAST_MOMENT = timedelta(minutes=10)
_RESPITE = timedelta(days=1)  # after an abandoned rotation, before one begins by itself
AUTHORITY_NAME = "legation-gateway"


class State(Changeable):
    phase: Phase = "Stable"
    since: datetime | None = None
    handled: dict[str, str] = {}
    """A digest of the last value of each annotation that acts once."""
    resting_until: datetime | None = None


@dataclass(frozen=True)
class Step:
    data: dict[str, bytes]
    reason: str = ""
    message: str = ""


def state_of(data: Mapping[str, bytes]) -> State:
    return record_format.loads(State, data.get(_STATE, b"{}"))


def bundle_of(data: Mapping[str, bytes]) -> bytes:
    """What agents are to trust now."""
    also = {"Distributing": "next.crt", "Switching": "old.crt"}.get(state_of(data).phase, "")
    return data.get("ca.crt", b"") + data.get(also, b"")


def new_authority(lifetime: timedelta, now: datetime) -> pki.Pair:
    """Each has its own name, since TLS libraries look an issuer up by that."""
    return pki.new_authority(f"{AUTHORITY_NAME}-{names.digest(now.isoformat(), length=8)}", now=now, lifetime=lifetime)


def step(
    data: Mapping[str, bytes], annotations: Mapping[str, str], *, acknowledged: bool, lifetime: timedelta, now: datetime
) -> Step | None:
    """`acknowledged` says that every agent has the trust that `data` stands for."""
    state = state_of(data)
    marks = {name: names.digest(annotations[name]) for name in (keys.ROTATE_CA, keys.ABANDON) if name in annotations}
    new = {name for name, mark in marks.items() if state.handled.get(name) != mark}

    def to(phase: Phase, changes: Mapping[str, bytes | None], *handled: str, **more: object) -> dict[str, bytes]:
        since = state.since if phase == state.phase else now.replace(microsecond=0)
        noted = state.handled | {name: marks[name] for name in handled if name in marks}
        changed = {
            **data,
            **changes,
            _STATE: record_format.dumps(state.but(phase=phase, since=since, handled=noted, **more)),
        }
        return {key: value for key, value in changed.items() if value is not None}

    if keys.ABANDON in new and state.phase == "Distributing":
        dropped = to("Stable", {"next.crt": None, "next.key": None}, keys.ABANDON, resting_until=now + _RESPITE)
        return Step(dropped, "Abandoned", "The rotation is abandoned; the CA stays as it was.")
    if keys.ABANDON in new:
        late = "" if state.phase == "Stable" else "The gateway has switched already, so the rotation must be finished."
        return Step(to(state.phase, {}, keys.ABANDON), "NotAbandoned" if late else "", late)
    authority = pki.pair_in(data, "ca")
    due = authority is not None and authority.is_due(now) and now >= (state.resting_until or now)
    if state.phase == "Stable":
        if keys.ROTATE_CA not in new and not due:
            return None
        made, cause = new_authority(lifetime, now), "as it nears its end" if due else "on request"
        begun = to("Distributing", {"next.crt": made.certificate, "next.key": made.key}, keys.ROTATE_CA)
        return Step(begun, "Distributing", f"Rotating the gateway's CA {cause}. Agents are given both CAs.")
    # Waiting must never run the serving CA out, which would lock out every agent for the sake of a few. After the
    # switch, those few have that CA anyway.
    expiring = authority is not None and now >= authority.parsed.not_valid_after_utc - _LAST_MOMENT
    if not (acknowledged or (expiring if state.phase == "Distributing" else due)):
        return None
    if state.phase == "Distributing":
        moved = {"old.crt": data["ca.crt"], "ca.crt": data["next.crt"], "ca.key": data["next.key"]}
        switched = to("Switching", {**moved, "next.crt": None, "next.key": None})
        return Step(switched, "Switching", "The gateway now serves under the new CA.")
    if state.phase == "Switching":
        return Step(to("Retiring", {"old.crt": None}), "Retiring", "Agents now drop the old CA.")
    return Step(to("Stable", {}), "Stable", "The rotation is finished.")
