"""What each Target holds, for Prometheus."""

from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily

from legation.api import conditions
from legation.api.target import AgentCredential, Target
from legation.kube.informer import Informer
from legation.reasons import Reason


def _connected(target: Target, _: AgentCredential) -> bool | None:
    heard = target.status.condition(conditions.AGENT_CONNECTED)
    return heard.holds if heard and heard.reason != Reason.NEVER_REPORTED else None


_GAUGES: dict[tuple[str, str], Callable[[Target, AgentCredential], float | None]] = {
    ("legation_token_expiration_timestamp_seconds", "When the newest token expires."): (
        lambda _, current: current.expires_at.timestamp()
    ),
    ("legation_previous_tokens", "Older tokens that await proof of a rotation."): lambda _, current: current.previous,
    ("legation_token_renewal_timestamp_seconds", "When the newest token is due to be replaced."): (
        lambda _, current: current.renew_at.timestamp()
    ),
    ("legation_target_connected", "Whether an agent that has a token and has reported still does."): _connected,
}


class TokenMetrics:
    def __init__(self, targets: Informer[Target]) -> None:
        self._targets = targets

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """One family at a time, since each is megabytes for a large fleet."""
        for (name, description), value_of in _GAUGES.items():
            family = GaugeMetricFamily(name, description, labels=["namespace", "target"])
            for target in self._targets:
                if (current := target.status.agent_credential) and (value := value_of(target, current)) is not None:
                    family.add_metric(target.key, value)
            yield family
