"""What a polling agent is told."""

from legation.hub.context import Hub
from legation.hub.dispatch import Dispatcher
from legation.hub.host_records import RESTART_ASKED, Agent, HostRecord
from legation.hub.installation import Installation
from legation.protocol import messages, sealing
from legation.protocol.messages import Commands, Report


class PendingCommands:
    def __init__(self, hub: Hub, installation: Installation, runs: Dispatcher, changes: Dispatcher) -> None:
        self._records = hub.host_records
        self._run_records = hub.run_records
        self._installation = installation
        self._runs = runs
        self._changes = changes

    async def for_agent(self, record: HostRecord, agent: Agent, report: Report) -> Commands:
        """An agent that does not name its boot knows no update and no restart, and would ask again at once."""
        if agent.restart == RESTART_ASKED and report.boot:
            await self._records.update(record.agent_id, lambda found: _restarting(found, report.boot))
        restart = bool(report.boot) and agent.restart in (RESTART_ASKED, report.boot)
        upgrade = record.upgrade if record.upgrade and record.upgrade.phase != "Failed" else None
        idle = not report.runs and not report.changes and not self._run_records.held_by(record.agent_id)
        order = upgrade.order if upgrade and upgrade.phase == "Swapping" and idle else None
        return Commands(
            rotate_keys=agent.must_rotate,
            offers=() if restart or upgrade else self._runs.offers(record, report),
            changes=() if restart or upgrade else self._changes.offers(record, report),
            update=await self._update(record, agent, report) if report.boot else None,
            restart=restart and idle and not (upgrade and upgrade.phase == "Swapping"),
            upgrade=order if order and order.id != report.upgrade.id else None,
        )

    async def _update(self, record: HostRecord, agent: Agent, report: Report) -> str | None:
        update = await self._installation.update_for(record, [report.settings_digest, report.refused.digest])
        if update is None:
            return None
        content = update.model_dump_json(by_alias=True).encode()
        return sealing.seal(content, agent.keys.sealing, messages.update_purpose(record.agent_id))


def _restarting(record: HostRecord, boot: str) -> HostRecord:
    """From now on the request is for this boot, so the next is not restarted again."""
    asked = record.agent is not None and record.agent.restart == RESTART_ASKED
    return record.but(agent=record.agent.but(restart=boot)) if record.agent and asked else record
