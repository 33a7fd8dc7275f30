"""A trial of one AgentHostClass: build a host, wait for its agent, remove it, and look for what is left in the cloud.

It asks the operator for everything, through the same objects as a user would, and never holds the cloud's credentials.
"""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from time import monotonic
from typing import TypeVar

from legation import __version__
from legation.api import conditions, keys, limits, times
from legation.api.base import Json, Object
from legation.api.host import AgentHost
from legation.api.hostclass import AgentHostClass, Inventory
from legation.doctor.findings import Finding, failed, ok, warning
from legation.errors import Failure
from legation.hub.resources import resource_of
from legation.kube.client import ApiError, Client

Kind = TypeVar("Kind", bound=Object)

LIFETIME = timedelta(minutes=45)
"""After this the operator removes the VM by itself, should the command have been killed."""
_ANSWER_SECONDS, _REMOVAL_SECONDS = 120, 1200
_INVENTORY_TRIES = 5  # a cloud's lists lag behind
_POLL_SECONDS = 1
_REPORT_IT = "If the cause is not in your account or network, file this report as a bug."


@dataclass
class Report:
    facts: dict[str, str]
    findings: list[tuple[str, Finding]] = field(default_factory=list)
    timeline: list[str] = field(default_factory=list)
    console_log: str = ""


class Trial:
    def __init__(self, client: Client, host_class: AgentHostClass, namespace: str, say: Callable[[str], None]) -> None:
        """Without a `namespace`, it takes one that the class allows."""
        self._client, self._class, self._say = client, host_class, say
        spec = host_class.spec
        default = client.context.get("namespace") or "default"
        fits = {"*", default} & set(spec.allowed_namespaces)
        self._key = namespace or (default if fits else spec.allowed_namespaces[0]), f"doctor-{secrets.token_hex(3)}"
        size = limits.default_size(spec)
        self._size = size if not spec.allowed_sizes or size in spec.allowed_sizes else spec.allowed_sizes[0]
        self._began = monotonic()
        self.report = Report(
            {
                "legation": __version__,
                "class": host_class.metadata.name,
                "cloud": f"{spec.cloud}, {spec.region}",
                "subnet": spec.subnet,
                "size": self._size,
                "nat": "built if need be" if spec.builds_nat else "none",
                "credentials": "a Secret" if spec.credentials_secret_ref else "workload identity",
            }
        )

    def plan(self) -> str:
        spec = self._class.spec
        nat = "\n- a NAT with a public address, if the subnet has no way out of its own" if spec.builds_nat else ""
        return (
            f"This creates the AgentHost {'/'.join(self._key)}. For it the operator builds, in {spec.cloud} "
            f"({spec.region}):\n- one VM of the size {self._size} in {spec.subnet}, with its disk, its network "
            f"interface and whatever shuts it off from inbound traffic{nat}\nThe cloud bills for them. They are "
            f"removed once the agent is online, or after {times.format_duration(LIFETIME)} if this command is killed."
        )

    async def rehearse(self) -> None:
        """Raises what the hub would refuse, before anybody is asked."""
        path, body = resource_of(AgentHost).path(self._key[0]), resource_of(AgentHost).typed(self._host())
        await self._client.request("POST", path, body, query={"dryRun": "All"})

    async def run(self) -> None:
        self._began = monotonic()
        if (before := await self._check_class()) is None:
            return
        try:
            await self._client.create(resource_of(AgentHost), self._host())
            if await self._await_agent():
                await self._check_listed(before)
        finally:
            self._note("Deleting the AgentHost.")
            if body := await self._client.get(resource_of(AgentHost), self._key):
                await self._client.delete(resource_of(AgentHost), self._key, body["metadata"]["uid"])
        if await self._await_removal():
            await self._check_nothing_left(before)

    def _host(self) -> Json:
        spec = {
            "className": self._class.metadata.name,
            "size": self._size,
            "ranges": list(self._class.spec.allowed_ranges[:1]),
            "createRoutes": False,  # so that nobody's run is sent to it
            "lifecycle": {"type": "Until", "until": times.stamp(times.now() + LIFETIME)},
        }
        return {"metadata": {"namespace": self._key[0], "name": self._key[1]}, "spec": spec}

    async def _check_class(self) -> Inventory | None:
        """Returns what was there before, unless there is no point in a launch."""
        before = await self._inventory(lambda _: True)
        ready = self._class.status.condition(conditions.READY)
        if not self._class.status.networks or before.error:
            cause = before.error or (ready.message if ready else "")
            self._find("class", failed(f"Nothing was built. {cause}", "Correct the class, or its credentials' rights."))
            return None
        if ready and not ready.holds:
            self._find(
                "class", warning(f"{ready.reason}: {ready.message}", "See below whether the launch bears it out.")
            )
        else:
            self._find("class", ok("The cloud accepts the credentials, and the subnets can be read."))
        if before.unowned:
            detail = f"Before the launch, {before.unowned} tagged resources had no AgentHost: {_named(before)}."
            self._find("leaks", warning(detail, "The sweep removes them; see the class's events if it does not."))
        return before

    async def _await_agent(self) -> bool:
        created = monotonic()

        def is_settled(host: AgentHost | None) -> bool:
            if host is None or host.status.phase == "Online" or host.status.condition(conditions.STALLED):
                return True
            return host.status.phase in (None, "Parked") and monotonic() > created + _ANSWER_SECONDS

        host = await self._follow(is_settled, LIFETIME.total_seconds())
        if host and host.status.phase == "Online":
            self.report.facts |= {"agent": host.status.agent_version or "", "identity": host.status.identity or ""}
            self._find("launch", ok(f"The agent was online after {monotonic() - self._began:.0f} s."))
            return True
        self._find("launch", failed(_state_of(host), _REPORT_IT))
        if host and host.status.instance_id:  # the operator reads the console just before it removes the VM
            host = await self._follow(
                lambda now: not now or not now.status.instance_id or bool(now.status.console_log), 60
            )
        self.report.console_log = (host and host.status.console_log) or ""
        return False

    async def _check_listed(self, before: Inventory) -> None:
        """An empty list proves nothing afterwards unless it showed the VM while there was one."""
        during = await self._inventory(lambda found: found.machines > before.machines)
        detail = f"The cloud lists {during.machines} VMs by our tag, and listed {before.machines} before the launch."
        if during.machines > before.machines:
            self._find("tags", ok(detail))
        elif before.machines and not during.error:
            self._find("tags", warning(detail, "Try again while no other host of this class starts or stops."))
        else:
            self._find("tags", failed(during.error or detail, _REPORT_IT))

    async def _await_removal(self) -> bool:
        if (host := await self._follow(lambda now: now is None, _REMOVAL_SECONDS)) is None:
            self._find("removal", ok("The cloud has confirmed that the VM and its parts are gone."))
            return True
        fix = f"It is still billed. Follow `kubectl -n {self._key[0]} get agenthost {self._key[1]}`. {_REPORT_IT}"
        self._find("removal", failed(_state_of(host), fix))
        return False

    async def _check_nothing_left(self, before: Inventory) -> None:
        def is_new(found: Inventory) -> bool:
            return found.unowned > before.unowned or not set(found.newest_unowned) <= set(before.newest_unowned)

        after = await self._inventory(lambda found: not is_new(found))
        if after.error:
            self._find("leaks", failed(f"The cloud could not be listed. {after.error}", "Look there by hand."))
        elif is_new(after):
            fix = f"They are billed until the sweep or you remove them. {_REPORT_IT}"
            self._find("leaks", failed(f"These have our tag and no AgentHost: {_named(after)}.", fix))
        else:
            self._find("leaks", ok("Nothing of this host's is left with our tag."))

    async def _inventory(self, suffices: Callable[[Inventory], bool]) -> Inventory:
        for tries in range(_INVENTORY_TRIES):
            await asyncio.sleep(tries * _POLL_SECONDS)
            try:
                found = await self._ask_for_inventory()
            except Failure as error:  # the report is wanted all the more, and the host must still be removed
                return Inventory(request="", error=f"{error}.")
            if not found.error and suffices(found):
                break
        return found

    async def _ask_for_inventory(self) -> Inventory:
        request, deadline = secrets.token_hex(8), monotonic() + _ANSWER_SECONDS
        patch = {"metadata": {"annotations": {keys.TAKE_INVENTORY: request}}}
        await self._client.patch(resource_of(AgentHostClass), self._class.key, patch)
        while monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            self._class = await self._read(self._class) or self._class
            status = self._class.status
            if status.inventory and status.inventory.request == request:
                return status.inventory
            if (access := status.condition(conditions.CREDENTIALS_VALID)) and not access.holds:
                return Inventory(request=request, error=access.message)
        raise Failure(
            f"the operator did not answer in {_ANSWER_SECONDS} s; see `legation doctor`, and the value `hold`"
        )

    async def _follow(self, done: Callable[[AgentHost | None], bool], seconds: float) -> AgentHost | None:
        """Notes each state that the host goes through, and returns the last."""
        deadline, host = monotonic() + seconds, AgentHost.model_validate(self._host())
        while True:
            found = await self._read(host)
            if found and found.status.phase:
                self._note(_state_of(found))
            if done(found) or monotonic() > deadline:
                return found
            host = found or host
            await asyncio.sleep(_POLL_SECONDS)

    async def _read(self, last: Kind) -> Kind | None:
        """`last` again while the hub does not answer, since giving up would leave a VM."""
        try:
            body = await self._client.get(resource_of(type(last)), last.key)
        except ApiError as error:
            if 400 <= error.status < 429:
                raise
            return last
        return last.model_validate(body) if body else None

    def _note(self, text: str) -> None:
        if not self.report.timeline or not self.report.timeline[-1].endswith(text):
            self.report.timeline.append(line := f"{monotonic() - self._began:4.0f} s  {text}")
            self._say(line)

    def _find(self, check: str, finding: Finding) -> None:
        self.report.findings.append((check, finding))


def _state_of(host: AgentHost | None) -> str:
    if host is None:
        return "Somebody deleted the AgentHost."
    ready = host.status.condition(conditions.READY)
    phase, instance = host.status.phase or "New", f" ({host.status.instance_id})" if host.status.instance_id else ""
    reason = f", {ready.reason}" if ready and ready.reason != phase else ""
    return f"{phase}{reason}{instance}: {ready.message if ready else 'The operator has not looked at it.'}"


def _named(inventory: Inventory) -> str:
    return ", ".join(f"{one.kind} {one.id}" for one in inventory.newest_unowned)
