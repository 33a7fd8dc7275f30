"""What people's annotations and the clock do to a host's record. Pure decisions that take `now`."""

from datetime import datetime

from legation.api import keys, names
from legation.api.host import AgentHost
from legation.hosts.lifecycle import DesiredState
from legation.hub.host_records import RESTART_ASKED, Code, HostRecord, ManualCommand, MigrationRequest, Node
from legation.protocol import codes

_ONCE = (keys.START, keys.STOP, keys.ROTATE, keys.RESTART, keys.ENROL, keys.MIGRATE)


def cut_off(record: HostRecord, now: datetime) -> HostRecord:
    """No way in, and no waiting for jobs."""
    return ending(record, now).without_credentials()


def ending(record: HostRecord, by: datetime) -> HostRecord:
    """Begin to stop the VM. That is never undone: a later start builds another."""
    machine = record.machine
    return record.with_machine(ends_by=min(by, machine.ends_by or by)) if machine else record


def take(record: HostRecord, host: AgentHost, now: datetime) -> HostRecord:
    """Act on each annotation whose value is new."""
    annotations = host.metadata.annotations
    marks = {name: names.digest(annotations[name], length=32) for name in _ONCE if name in annotations}
    new = {name for name, mark in marks.items() if record.handled.get(name) != mark}
    record = record.but(handled=record.handled | marks, host_uid=host.metadata.uid)
    if keys.STOP in new:
        record = record.but(order=ManualCommand(verb="stop", at=now))
        record = _stopping(record, host, now) if host.class_key else record.without_credentials()
    elif keys.START in new:
        record = record.but(order=ManualCommand(verb="start", at=now), fault=None)
    if keys.ROTATE in new and record.agent is not None:
        record = record.but(agent=record.agent.but(must_rotate=True, next_keys=None))
    if keys.RESTART in new and record.agent is not None:
        record = record.but(agent=record.agent.but(restart=RESTART_ASKED))
    if host.class_key is None:
        record = _take_offers(record, host, new, now)
    return cut_off(record, now) if host.revoked else record


def handled(record: HostRecord, host: AgentHost, name: str) -> str | None:
    """The annotation's value for status, once `take` has acted on it."""
    value = host.metadata.annotations.get(name)
    return value[:64] if value and record.handled.get(name) == names.digest(value, length=32) else None


def _take_offers(record: HostRecord, host: AgentHost, new: set[str], now: datetime) -> HostRecord:
    for name in new & {keys.ENROL, keys.MIGRATE}:
        offer = codes.read_offer(host.metadata.annotations[name])
        if offer is not None and offer[2] == host.metadata.uid:
            record, expires_at = record.but(fault=None), min(offer[1], now + codes.LONGEST_LIFE)
            if name == keys.ENROL:
                record = record.but(code=Code(digest=offer[0], expires_at=expires_at))
            else:
                record = record.but(migration=MigrationRequest(recipient=offer[0], expires_at=expires_at))
    if record.code is not None and now >= record.code.expires_at:
        record = record.but(code=None)
    if record.migration is not None and now >= record.migration.expires_at:
        record = record.but(migration=None)
    if record.node and record.node.handover and now >= record.node.handover.expires_at:
        record = record.with_node(ended=True, handover=None)
    return record


def migrating(record: HostRecord, node: Node) -> HostRecord:
    """An agent that enrolled by code works on until it has attested. An earlier node cannot, since it has the alias."""
    agent = None if record.agent and record.agent.attested else record.agent
    record = record.with_node(ended=True, handover=None)
    return record.but(nodes=(*record.nodes, node), agent=agent, migration=None, release=None)


def follow(record: HostRecord, host: AgentHost, desired: DesiredState, now: datetime) -> HostRecord:
    # An order that has run its course must not be read against a schedule that is edited later.
    record, machine = record.but(order=None) if desired.order_spent else record, record.machine
    if not desired.keep:
        record = record.but(no_capacity=())
    if machine is None or machine.ends_by is not None:
        return record
    return record.with_machine(down_at=desired.next_down) if desired.keep else _stopping(record, host, now)


def _stopping(record: HostRecord, host: AgentHost, now: datetime) -> HostRecord:
    """Running jobs get keepAfter to finish, but a window's host has had that by the time it is due to go."""
    by = now + host.spec.lifecycle.grace
    if host.window_key and record.machine and record.machine.down_at:
        by = min(by, record.machine.down_at)
    return ending(record, by).but(code=None)
