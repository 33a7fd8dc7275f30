"""For each kind that a tenant may write, its largest input. `part` scales it down."""

from collections.abc import Callable

from legation.api import keys
from legation.api.base import Json, Object
from legation.api.binding import Profile
from legation.api.change import ClusterChange
from legation.api.grant import ReferenceGrant
from legation.api.host import AgentHost
from legation.api.registry import Registry
from legation.api.release import ComponentVersion, Release
from legation.api.report import MAX_MESSAGE, MAX_RELEASES, MAX_WORKLOADS, TargetReport
from legation.api.run import AgentRun
from legation.api.run_schedule import AgentRunSchedule
from legation.api.target import Target
from legation.api.window import ChangeWindow
from legation.api.workload import WorkloadIdentity

_PLAYBOOK = "[{hosts: all, tasks: []}]"
_APP = {"componentVersionRef": {"name": "agent"}}


def _of(most: int, part: float) -> range:
    return range(max(int(most * part), 1))


def _maps(kib: int, part: float) -> Json:
    """Small maps cost the most for their size."""
    return {f"k{number}": {"a": 1} for number in _of(kib * 58, part)}


def _selector(part: float) -> Json:
    """Only its last expression rules the Targets out."""
    values = [f"v{number}" for number in range(1000)]
    *passing, last = ({"key": "ring", "operator": "NotIn", "values": values} for _ in _of(64, part))
    return {"matchExpressions": [*passing, last | {"operator": "In"}]}


def _hosts(part: float, second: int = 0) -> list[str]:
    return [f"10.{second}.{number // 250}.{number % 250 + 1}" for number in _of(1000, part)]


def _ansible(part: float) -> Json:
    return {"ansible": {"hosts": ["10.9.0.1"], "playbook": _PLAYBOOK, "extraVars": _maps(500, part)}}


def _change(part: float) -> Json:
    patch = {"kind": "Deployment", "namespace": "shop", "name": "a", "patch": {"spec": _maps(120, part)}}
    return {"targetRef": {"name": "none"}, "reason": "none", "steps": [{"patch": patch}]}


def _grant(part: float) -> Json:
    origins = [{"group": keys.GROUP, "kind": "Profile", "namespace": f"n{number}"} for number in _of(256, part)]
    exposed = [{"group": keys.GROUP, "kind": "Registry", "name": f"r{number}"} for number in _of(256, part)]
    return {"from": origins, "to": exposed}


def _component(part: float) -> Json:
    charts = {f"c{number}": {"repository": f"example.com/{'a' * 400}", "tag": "1"} for number in _of(64, part)}
    return {"componentRef": {"name": "a"}, "tag": "1", "resources": charts, "entrypoint": {"resourceName": "c0"}}


def _report(part: float) -> Json:
    failing = {"revision": "1" * 128, "reason": "r" * 128, "message": "m" * MAX_MESSAGE}
    return {
        "releases": [{"name": f"{number:a>320}", **failing} for number in _of(MAX_RELEASES, part)],
        "workloads": [f"{number:a>63}/{'b' * 63}.{'c' * 63}.{'d' * 63}" for number in _of(MAX_WORKLOADS, part)],
    }


def routes() -> list[Json]:
    """Half overlap in 10.0.0.0/16, each in a network of its own. The rest are single addresses under such ranges."""
    ranges = [f"10.0.0.0/{20 if number % 2 else 16}" for number in range(500)]
    ranges += ["10.1.0.0/16"] * 250 + [f"{address}/32" for address in _hosts(0.25, 1)]
    places = ({"cloud": "aws", "region": "eu", "network": f"vpc-{number}"} for number in range(len(ranges)))
    return [
        {"range": one, "location": place, "agentHostRef": {"name": "a"}}
        for one, place in zip(ranges, places, strict=True)
    ]


INPUTS: dict[str, tuple[type[Object], Callable[[float], Json]]] = {
    "a run of 1,000 hosts under 500 routes": (
        AgentRun,
        lambda part: {"ansible": {"hosts": _hosts(part), "playbook": _PLAYBOOK}},
    ),
    "a run of 1,000 hosts, 250 with a route of their own": (
        AgentRun,
        lambda part: {"ansible": {"hosts": _hosts(part, 1), "playbook": _PLAYBOOK}},
    ),
    "a run with 500 KiB of variables": (AgentRun, _ansible),
    "a schedule of that run": (AgentRunSchedule, lambda part: {"schedule": "@yearly", "template": _ansible(part)}),
    "a Profile of 64 expressions": (
        Profile,
        lambda part: {"releaseRef": {"name": "none"}, "targetSelector": _selector(part)},
    ),
    "a Release with 256 KiB of values and as much of overrides": (
        Release,
        lambda part: {
            **_APP,
            "values": _maps(250, part),
            "overrides": [{"targetSelector": {}, "values": _maps(250, part)}],
            "rollout": {},
        },
    ),
    "a Target with 64 KiB of userdata": (Target, lambda part: {"userdata": _maps(64, part)}),
    "a report of 500 releases and 2,000 workloads": (TargetReport, _report),
    "a change of 128 KiB": (ClusterChange, _change),
    "a ReferenceGrant of 256 by 256": (ReferenceGrant, _grant),
    "a ComponentVersion of 64 resources": (ComponentVersion, _component),
    "a Registry that discovers 64 repositories": (
        Registry,
        lambda part: {
            "hostname": "127.0.0.1:1",
            "discovery": {"repositories": [{"name": f"r{n}", "semver": ">=1.0.0 " * 30 + "<9"} for n in _of(64, part)]},
        },
    ),
    "a host of 64 ranges": (AgentHost, lambda part: {"ranges": [f"172.16.{n}.0/24" for n in _of(64, part)]}),
    "a window for each minute, 31 days long": (
        ChangeWindow,
        lambda part: {"schedule": "* * * * *", "duration": f"{int(744 * part)}h"},
    ),
    "a WorkloadIdentity of 256 namespaces and 64 expressions": (
        WorkloadIdentity,
        lambda part: {
            "targetSelector": _selector(part),
            "namespaces": [f"*a*{number}*" for number in _of(256, part)],
            "path": "{target.name}/{namespace}",
        },
    ),
}
