"""The page Fleet."""

from bisect import bisect_left
from datetime import timedelta
from operator import itemgetter

from legation.api import conditions, times
from legation.api.base import Json, Object
from legation.api.change import ClusterChange
from legation.api.host import AgentHost
from legation.api.release import Release
from legation.api.run import AgentRun
from legation.api.target import Target
from legation.console.forms import Form
from legation.console.orders import direct
from legation.console.page import Page
from legation.console.tables import Columns, by_key, labels_and_reasons, reason_of, table
from legation.console.view import View

_HORIZONS = {"Expired": 0, "Within a day": 1, "Within a week": 7, "Within 30 days": 30, "Within 90 days": 90}
_COUNTED: dict[str, type[Object]] = {
    "targets": Target,
    "releases": Release,
    "hosts": AgentHost,
    "runs": AgentRun,
    "changes": ClusterChange,
}
_TROUBLE: Columns = {
    "Kind": itemgetter("kind"),
    "Name": lambda row: f"{row['namespace']}/{row['name']}",
    "Reason": itemgetter("reason"),
    "What to do": itemgetter("message"),
}
_TARGETS: Columns = {
    "Name": by_key,
    "State": reason_of(),
    "Agent": reason_of(conditions.AGENT_CONNECTED),
    "Releases": reason_of(conditions.RELEASES_HEALTHY),
    "Token expires": lambda target: (held := target.status.agent_credential) and held.expires_at,
    "Rotates": lambda target: (held := target.status.agent_credential) and held.renew_at,
    "": None,
}


def _is_rotating(target: Target) -> bool:
    held, asked = target.status.agent_credential, target.rotation_request
    return held is not None and (held.previous > 0 or (asked is not None and asked[:256] != held.last_handled_rotation))


async def _show(view: View, form: Form) -> Json:
    seen, targets, now = view.overview(), view.all(Target), times.now()
    ends = [row["at"] for row in seen["expiries"] if row["kind"] != "ClusterChange"]
    within = [bisect_left(ends, times.stamp(now + timedelta(days=days))) for days in _HORIZONS.values()]
    counts = (later - earlier for earlier, later in zip([0, *within], [*within, len(ends)], strict=True))
    unsure, unknown = "" if view.is_complete else "The notices above say why.", view.why_unknown(Target)
    return {
        "in_trouble": len(seen["trouble"]),
        "counts": {name: "Unknown" if view.why_unknown(kind) else len(seen[name]) for name, kind in _COUNTED.items()},
        "trouble": table("trouble", seen["trouble"], form, _TROUBLE, state="Reason", unknown=unsure),
        "targets": table("targets", targets, form, _TARGETS, state="Agent", also=labels_and_reasons, unknown=unknown),
        "timeline": dict(zip([*_HORIZONS, "Later"], counts, strict=True)),
        "soonest": seen["expiries"][:5],
        "holding": sum(target.status.agent_credential is not None for target in targets),
        "rotating": table("rotating", list(filter(_is_rotating, targets)), {**form, "q": ""}, {}),
    }


PAGES = {"fleet": Page(_show, direct)}
