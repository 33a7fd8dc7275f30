"""Tells when two parties hold one host's one-time code or join token. Pure decisions.

The hub cannot know which of them is the host's own agent, so it trusts neither.
"""

import hmac
from datetime import datetime

from legation.hub.host_records import HostRecord
from legation.protocol import codes
from legation.protocol.messages import Enrol
from legation.reasons import Reason


def at_enrolment(record: HostRecord, enrol: Enrol) -> bool:
    """An agent whose answer was lost repeats its enrolment with the same keys, which is no second party."""
    if record.agent is None or not _spent(record, enrol.code):
        return False
    return enrol.keys not in (record.agent.keys, record.agent.next_keys) and enrol.keys.id != record.enrolled_key


def at_boot(record: HostRecord, bearer: str) -> bool:
    """The boot script shows its code or token only until it has made the agent, so an agent before that is not its own.

    A VM that is refused its registry login, or its node, never gets as far as an enrolment.
    """
    if record.agent is not None and record.agent.attested and record.node is not None and record.node.token:
        return hmac.compare_digest(codes.digest_of(record.node.token), codes.digest_of(bearer))
    return _spent(record, bearer)


def cut_off(record: HostRecord, now: datetime) -> HostRecord:
    secret = "join token" if record.agent and record.agent.attested else "one-time code"
    source = "the VM's user-data" if record.machine else "the script of `legation host enrol`"
    key = record.agent.keys.id if record.agent else ""
    return record.failed(
        Reason.CODE_REUSED,
        f"Its {secret} was spent on the key {key} and then shown by somebody else, so the host is cut off. "
        f"Find out who could read {source}, and replace the credentials of any run that the host has taken.",
        now,
    )


def _spent(record: HostRecord, code: str) -> bool:
    agent = record.agent
    return agent is not None and not agent.attested and hmac.compare_digest(agent.enrolment, codes.digest_of(code))
