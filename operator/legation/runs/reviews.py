"""Which approval a run needs, and the steps to it: the check, the preview and the decision."""

from datetime import timedelta

from legation.api import keys, names
from legation.api.approval import Approval
from legation.api.run import AgentRun
from legation.hub import approvals
from legation.hub.context import Hub
from legation.hub.run_records import Review, RunRecord, Slot
from legation.runs import secrets
from legation.runs.settings import RunSettings


class Reviews:
    def __init__(self, hub: Hub, settings: RunSettings, proposal_life: timedelta) -> None:
        self._hub = hub
        self._settings = settings
        self._proposal_life = proposal_life

    def required(self, run: AgentRun, record: RunRecord) -> Approval | None:
        """A check runs the author's code on the hosts, so `Required` wins, whoever asks for it.

        It is asked until the run is claimed, so a new rule also holds for a run that is booked already.
        """
        rules = self._settings.approvals
        asked = {run.spec.approval, rules.get(run.key[0], rules.get("*")), record.review and record.review.mode}
        classes = (self._hub.cache.host_classes.get(("", name)) for name in self._class_names(record) if name)
        asked |= {found.spec.run_approval for found in classes if found}
        if not any(asked):
            return None
        return "AfterCheck" if "Required" not in asked and run.spec.has_playbook else "Required"

    def _class_names(self, record: RunRecord) -> set[str | None]:
        """A host's spec may name another class than the one that its VM was built in."""
        found = {record.cluster.managed.class_name if record.cluster and record.cluster.managed else None}
        if record.host and (host := self._hub.cache.hosts.get((record.run[0], record.host))):
            built = self._hub.host_records.get(host.agent_id)
            found |= {host.spec.class_name, built.machine.template.class_name if built and built.machine else None}
        return found

    def allows(self, run: AgentRun, record: RunRecord) -> bool:
        """Whether an executor may take the present stage."""
        if record.stage == "inventory" or (mode := self.required(run, record)) is None:
            return True
        return mode == "AfterCheck" if record.stage == "check" else bool(record.review and record.review.approved_by)

    async def advance(self, run: AgentRun, record: RunRecord, slot: Slot) -> RunRecord:
        """The record after one more step, or the same one if it must wait or there is none. Raises Blocked."""
        review, mode = record.review, self.required(run, record)
        if mode is None or (review and review.approved_by):
            return record
        if review is None:
            review = Review(mode=mode, variables=secrets.digest(run, await secrets.variables(self._hub.client, run)))
            if not run.spec.is_for_later:
                slot = slot.model_copy(update={"closes": slot.opens + self._proposal_life})
            return record.but(review=review, slot=slot, worker=None)
        if review.preview is None:
            if mode == "AfterCheck" and review.check is None:
                return record.but(stage="check")
            review = review.but(mode=mode, preview=_preview(run, record), output=record.output.digest)
            return record.but(stage=None, worker=None, review=review)
        if (at := approvals.approved_at(run.metadata, review.preview)) is None:
            return record
        if not run.spec.is_for_later:
            slot = slot.model_copy(update={"closes": at + run.spec.patience})
        return record.but(review=review.but(approved_by=run.metadata.annotations[keys.APPROVED_BY]), slot=slot)


def _preview(run: AgentRun, record: RunRecord) -> str:
    """The output has the inventory's hosts and the check."""
    pinned = (part.model_dump_json() for part in (run.spec, record.tree, record.cluster) if part)
    return names.digest(run.id, *pinned, record.host or "", record.output.digest, length=32)
