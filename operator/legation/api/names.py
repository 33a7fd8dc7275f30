"""Names derived from users' names, each kept within the limit of the place where it is used."""

import hashlib
import re
from datetime import UTC, datetime

IDENTITY_PREFIX = "solar-agent-"
_IDENTITY_LIMIT = 242  # leaves room for a Secret's "-<n>" within 253
_SECRET = re.compile(rf"({IDENTITY_PREFIX}.+)-([1-9][0-9]{{0,9}})")

# Flux objects on a target. The dots keep these apart from every install name, which has none.
BOOTSTRAP = "legation.bootstrap"
_WRAPPER_SUFFIX = ".wrapper"
HANDOVER_SUFFIX = ":handover"
USERDATA = "legation-userdata"
JOINED = "legation.joined-target"
DELIVERY_KEY = "legation.delivery-key"


def digest(*parts: str, length: int = 12) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:length]


def shorten(name: str, limit: int) -> str:
    """`name` if it is shorter than `limit`, else its start and a hash, exactly `limit` long.

    No name that is left alone has that length, so nobody can choose one that equals another's short form.
    """
    if len(name) < limit:
        return name
    suffix = digest(name)
    start = name[: limit - len(suffix) - 1]
    return f"{start.removesuffix('.'):-<{len(start)}}-{suffix}"


def label_value(name: str) -> str:
    return shorten(name, 63)


def identity(target: str) -> str:
    """The name of a Target's ServiceAccount, Role and RoleBinding."""
    return shorten(IDENTITY_PREFIX + target, _IDENTITY_LIMIT)


def target_of(identity_name: str) -> str | None:
    """The inverse of `identity`, where the name was not shortened."""
    if identity_name.startswith(IDENTITY_PREFIX) and len(identity_name) < _IDENTITY_LIMIT:
        return identity_name.removeprefix(IDENTITY_PREFIX)
    return None


def credential_secret(target: str, serial: int) -> str:
    return f"{identity(target)}-{serial}"


def delivery_key_secret(target: str) -> str:
    """The Secret on the hub with the key that a Target's charts are encrypted to."""
    return f"{identity(target)}-key"


def split_credential_secret(name: str) -> tuple[str, int] | None:
    """The identity and the serial number in a credential Secret's name."""
    match = _SECRET.fullmatch(name)
    return (match[1], int(match[2])) if match else None


def install(unique_name: str) -> str:
    """A Release's HelmRelease and Helm release on the target. With the wrapper's suffix it fits Helm's 53."""
    plain = f"{unique_name.replace('.', '-')}-{digest(unique_name, length=6)}" if "." in unique_name else unique_name
    return shorten(plain, 53 - len(_WRAPPER_SUFFIX))


def wrapper(unique_name: str) -> str:
    """The HelmRelease that installs a Release's wrapper chart."""
    return install(unique_name) + _WRAPPER_SUFFIX


def handover(unique_name: str) -> str:
    """What the agent calls the last wrapper of a Release that is left running. No uniqueName has a colon."""
    return f"{install(unique_name)}{HANDOVER_SUFFIX}"


def source(release: str, *address: str) -> str:
    """The OCIRepository from which a HelmRelease takes the chart at this address."""
    return f"{release}.{digest(*address, length=8)}"


def bootstrap_source(chart: str) -> str:
    """The OCIRepository that follows a bootstrap chart."""
    return f"legation.{chart}"


def pull_trial(login_id: str) -> str:
    """The Secret in which a new pull login is tried on a target."""
    return f"legation.pull-{login_id}"


def values_secret(release: str) -> str:
    """The Secret on the target that holds an annotated Release's credential."""
    return f"{shorten(release, 247)}-agent"


def may_hold_credential(secret: str) -> bool:
    """Whether a Secret of this name, beside the bootstrap, may be one with a token or a key of ours."""
    return secret.startswith(("legation.", "legation-recipient")) or secret.endswith(("-agent", "-kubeconfig"))


def bootstrap_repository(namespace: str, target: str) -> str:
    return f"{namespace}/{shorten(f'bootstrap-{target}', 80)}"


def wrapper_repository(namespace: str, target: str, unique_name: str) -> str:
    """The hash tells Target `a-b` with `c` from Target `a` with `b-c`: they must never share a chart."""
    return f"{namespace}/{shorten(f'release-{target}-{unique_name}', 67)}-{digest(target, unique_name)}"


def profile_binding(profile: str, target_namespace: str, target: str) -> str:
    return f"{shorten(f'{profile}-{target}', 240)}-{digest(profile, target_namespace, target)}"


def agent_id(namespace: str, host: str) -> str:
    """An AgentHost's ID at the gateway and in cloud tags. It goes by name, so it outlasts a restore."""
    return digest("AgentHost", namespace, host, length=24)


def cluster_agent_id(namespace: str, target: str) -> str:
    """The ID of a Target's agent at the gateway."""
    return digest("Target", namespace, target, length=24)


def machine(host: str, nonce: str) -> str:
    """A VM's name, valid in every cloud and at most 40 characters long."""
    return f"legation-{host.replace('.', '-')[:20].rstrip('-')}-{nonce[:10]}"


def route(host: str, range: str) -> str:
    return f"{shorten(host, 240)}-{digest(host, range)}"


def run_id(namespace: str, run: str, uid: str) -> str:
    return digest("AgentRun", namespace, run, uid, length=24)


def scheduled_run(schedule: str, occurrence: datetime) -> str:
    """One name for each occurrence, so that the API server refuses a second run for it."""
    return f"{shorten(schedule, 239)}-{occurrence.astimezone(UTC):%Y%m%d-%H%M}"


def log_page(run_id: str, page: int) -> str:
    """A ConfigMap with part of a run's output."""
    return f"legation-log-{run_id}-{page}"
