"""A VM's user-data: a cloud-config in JSON, where a file with text from a spec is base64, and so never syntax."""

import base64
import gzip
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import resources
from ipaddress import ip_network

from legation.api.hostclass import Account
from legation.errors import Stalled
from legation.hosts import clouds, nodes
from legation.image_names import registry_of
from legation.protocol import messages
from legation.protocol.policy import Policy
from legation.protocol.settings import CODE_FILE, HOME, POLICY_FILE, SETTINGS_FILE, TRUSTED_FILE, Settings
from legation.reasons import Reason

_SERVICE = "legation-boot.service"
_UNIT = f"""\
[Unit]
Description=Start Legation's agent
Wants=network-online.target docker.service {{triggers}}
After=network-online.target docker.service
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/bash {HOME}/boot/boot.sh
Restart=on-failure
RestartSec=10
StandardOutput=journal+console
StandardError=journal+console

[Install]
WantedBy=multi-user.target
"""
# Each starts boot.sh with one task. Google's metadata server gives out a token until it has five minutes left.
_TASK = f"[Service]\nType=oneshot\nExecStart=/bin/bash {HOME}/boot/boot.sh %i\n"
_WATCH_CERTIFICATES = "legation@certificates.path", f"[Path]\nPathChanged={HOME}/{TRUSTED_FILE}\n"
_RENEW_LOGINS = "legation@logins.timer", "[Timer]\nOnActiveSec=4m\nOnUnitActiveSec=4m\nAccuracySec=1s\n"
# Docker's own choice, 172.17.0.0/16, would hide whatever has an address there. These are reserved for documentation.
_BRIDGES = tuple(map(ip_network, ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24")))


@dataclass(frozen=True)
class Spire:
    image: str
    config: str
    bundle: str
    token: str | None = field(repr=False)


def registries_of(images: Sequence[str], policy: Policy, spire: Spire | None) -> tuple[str, ...]:
    more = [part.image for part in (policy.k8s, spire) if part is not None]
    if policy.upgrades:
        more += filter(None, (policy.upgrades.repository, policy.upgrades.runner_repository))
    return tuple(dict.fromkeys(map(registry_of, [*images, *more])))


def needs_updater(policy: Policy) -> bool:
    return bool(policy.upgrades or policy.k8s)


def bridge_address(policy: Policy) -> str:
    """For Docker's bridge, in a range that none of the host's overlaps, or else the first."""
    free = (
        one for one in _BRIDGES if not any(one.version == own.version and one.overlaps(own) for own in policy.ranges)
    )
    bridge = next(free, _BRIDGES[0])
    return f"{bridge[1]}/{bridge.prefixlen}"


def render(
    account: Account,
    settings: Settings,
    policy: Policy,
    images: Sequence[str],
    code: str | None,
    spire: Spire | None = None,
) -> str:
    """The agent's image is the first of `images`."""
    registries = registries_of(images, policy, spire)
    gateway = settings.gateway_url + messages.path(settings.agent_id, "registry")
    gateway = gateway if settings.trust.registry_revision else ""
    cloud = clouds.named(account.cloud)
    own_logins = list(filter(None, (cloud.registry_login(account, host) for host in registries)))
    triggers = dict([_WATCH_CERTIFICATES, *[_RENEW_LOGINS] * bool(own_logins)])
    units = {_SERVICE: _UNIT.format(triggers=" ".join(triggers)), "legation@.service": _TASK, **triggers}
    plain = {f"/etc/systemd/system/{name}": text for name, text in units.items()}
    plain["/etc/docker/daemon.json"] = json.dumps({"bip": bridge_address(policy), **cloud.docker_settings})
    files = {
        f"{HOME}/config/{SETTINGS_FILE}": (json.dumps(settings.wire()), "0444"),
        f"{HOME}/config/{POLICY_FILE}": (policy.text(), "0444"),
        f"{HOME}/boot/boot.sh": (_bare(resources.files(__package__).joinpath("boot.sh").read_text()), "0500"),
        f"{HOME}/boot/images": (_lines(list(dict.fromkeys(images))), "0400"),
        f"{HOME}/boot/registries": (_lines(registries), "0400"),
        f"{HOME}/boot/logins": (_lines([f"gateway {gateway}"] * bool(gateway and code) + own_logins), "0400"),
    }
    if code:
        files[f"{HOME}/config/{CODE_FILE}"] = code, "0400"
    if needs_updater(policy):
        files[f"{HOME}/boot/updater"] = "", "0400"
    if policy.k8s:
        files[f"{HOME}/boot/kubernetes"] = _lines([policy.k8s.image]), "0400"
    if spire:
        files[f"{HOME}/{nodes.CONFIG_FILE}"] = spire.config, "0444"
        files[f"{HOME}/{nodes.BUNDLE_FILE}"] = spire.bundle, "0444"
        files[f"{HOME}/boot/spire.sh"] = _bare(nodes.script()), "0400"
        files[f"{HOME}/boot/spire"] = (
            _lines([f"{spire.image} {settings.gateway_url} {'' if code else gateway}"]),
            "0400",
        )
        if spire.token:
            files[f"{HOME}/{nodes.TOKEN_FILE}"] = spire.token, "0400"
    commands = [
        *cloud.boot_commands(account),
        ["systemctl", "daemon-reload"],
        [
            "systemctl",
            "try-restart",
            "--no-block",
            "docker.service",
        ],  # it may have started before daemon.json was there
        ["systemctl", "enable", "--now", "--no-block", _SERVICE],
    ]
    config = {
        **cloud.cloud_config,
        "write_files": [
            *({"path": path, "content": text} for path, text in plain.items()),
            *(
                {"path": path, "permissions": mode, "encoding": "gz+b64", "content": _packed(text)}
                for path, (text, mode) in files.items()
            ),
        ],
        "runcmd": commands,
    }
    document = f"#cloud-config\n{json.dumps(config, separators=(',', ': '))}\n"
    if len(document) > (limit := cloud.user_data_limit):
        message = f"The user-data is {len(document)} bytes, and this cloud takes {limit}; trust fewer certificates."
        raise Stalled(Reason.USER_DATA_TOO_LARGE, message)
    return document


def files_in(document: str) -> dict[str, tuple[bytes, int]]:
    """What cloud-init would write: each path's content and mode."""
    entries = json.loads(document.removeprefix("#cloud-config\n"))["write_files"]
    return {entry["path"]: (_unpacked(entry), int(entry.get("permissions", "0644"), 8)) for entry in entries}


def _lines(items: Sequence[str]) -> str:
    return "".join(f"{item}\n" for item in items)


def _bare(script: str) -> str:
    """Without its comments and indentation. Each line keeps its number, by which a failure is reported."""
    return re.sub(r"(?m)^ *#(?!!| shellcheck).*|^ +| # [^\n'\"]*$", "", script)


def _packed(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()


def _unpacked(entry: dict[str, str]) -> bytes:
    return gzip.decompress(base64.b64decode(entry["content"])) if "encoding" in entry else entry["content"].encode()
