"""docs/conditions.md, from the docstrings of `Reason`."""

import re
from collections.abc import Iterator

from legation.client.remedies import docstrings
from legation.reasons import Reason

_INTRODUCTION = """\
# Conditions

Every object has the condition `Ready`, which takes the reason of the first thing that is wrong. Most kinds then also show
`Reconciling` while the cause may go away by itself, or `Stalled` if a person must act. A reason clears once its cause is
fixed, unless a run or a change has ended with it or a host is in the [phase](hosts.md#phases) Error. A run that has ended
is never tried again, so make another.

| Kind | Condition | What it says |
|---|---|---|
| Target | Ready | The credential, unless those are off, and the charts, if there is a Registry, are up to date. It waits neither for the agent nor for a rollout |
| | AgentCredentialReady, ReleasesRendered | Each of those two parts |
| | AgentConnected | The agent's heartbeat is current |
| | ReleasesHealthy | Each of its Releases is [healthy](delivery.md#health). It is Unknown while one is being installed, or the agent is not connected |
| | DeliveryKeyApplied | The cluster lacks its delivery key. It is shown only while false |
| | WorkloadsRegistered, ChangesReady | SPIRE and changes work, for a Target with `spec.spire` or `spec.changes` |
| Release | Ready | Its ComponentVersion is there |
| | Healthy | Every connected Target runs the present revision and is healthy, and at least one is connected |
| Registry | Discovered | Every version in `discovery` has its ComponentVersion. Ready does not depend on it |
| | PullSecretDelivered | Every cluster uses the login in `targetPullSecretRef`. Ready does not depend on it |
| AgentHost | SpecApplied, RoutesReady | Nothing waits for the next start, and each range has its route |
| | Upgraded, KubernetesReady | For a host with `agentReleaseRef` or `allowKubernetesWork` |
| AgentHostClass | CredentialsValid, SubnetReady | The cloud accepts both. They are checked every ten minutes, and more often while they fail |
| AgentRun | Ready | It is booked or has succeeded |
| | Succeeded, OutputStored | The first appears when it ends, and the second only while it is false |
| AgentRunSchedule | Ready | Its times can be worked out, and its next run would find an executor |

## Reasons

| Shown on | Reason | Meaning and remedy |
|---|---|---|
"""


def meanings() -> Iterator[tuple[Reason, str, str]]:
    """Each reason, the kinds that show it, and its meaning."""
    for reason in Reason:
        if not (found := re.fullmatch(r"(?:((?:[A-Z]\w+, )*[A-Z]\w+|Any kind): )?(.+)", docstrings().get(reason, ""))):
            raise SystemExit(f"reasons.py: {reason.name} has no docstring")
        yield reason, found[1] or "", found[2]


def page() -> str:
    return _INTRODUCTION + "".join(
        f"| {kinds} | `{reason}` | {text} |\n" for reason, kinds, text in meanings() if kinds
    )
