"""Every kind, in the order of the API reference."""

from legation.api.base import Object
from legation.api.binding import Profile, ReleaseBinding
from legation.api.change import ClusterChange
from legation.api.grant import ReferenceGrant
from legation.api.host import AgentHost, AgentRelease
from legation.api.hostclass import AgentHostClass
from legation.api.inspection import TargetInspection
from legation.api.registry import Registry
from legation.api.release import ComponentVersion, Release
from legation.api.report import TargetReport
from legation.api.route import AgentRoute
from legation.api.run import AgentRun
from legation.api.run_schedule import AgentRunSchedule
from legation.api.target import Target
from legation.api.trust import AgentTrust
from legation.api.window import ChangeWindow
from legation.api.workload import WorkloadIdentity

KINDS: tuple[type[Object], ...] = (
    Target,
    TargetReport,
    TargetInspection,
    Registry,
    ComponentVersion,
    Release,
    Profile,
    ReleaseBinding,
    ReferenceGrant,
    AgentHost,
    AgentHostClass,
    ChangeWindow,
    AgentRelease,
    AgentRoute,
    AgentRun,
    AgentRunSchedule,
    ClusterChange,
    AgentTrust,
    WorkloadIdentity,
)
