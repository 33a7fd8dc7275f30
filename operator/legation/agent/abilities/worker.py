"""Polls the gateway for inspections and changes, and stops them all when the Target is revoked."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from legation.agent.abilities.changes import Changes
from legation.agent.abilities.gateway import ClusterGateway
from legation.agent.abilities.inspections import Inspections
from legation.agent.changes import ChangeTask
from legation.agent.gateway import GoneError, RejectedError, with_retries
from legation.agent.link import Link
from legation.api.base import Key
from legation.api.inspection import TargetInspectionSpec
from legation.api.report import Abilities
from legation.backoff import Backoff
from legation.errors import Failure
from legation.protocol.clusters import MAX_WORK, Offer, Offers, Poll, Work
from legation.protocol.messages import LONGEST_WAIT
from legation.protocol.signing import PrivateKeys

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, link: Link, inspections: Inspections | None, changes: Changes | None) -> None:
        self._link = link
        self._inspections = inspections
        self._changes = changes
        self._keys = PrivateKeys.generate()  # never stored: each start reports new ones
        self._gateway = ClusterGateway(link)
        self._under_way: dict[Work, asyncio.Task[None]] = {}
        self.abilities = Abilities(
            inspect=inspections.account.namespaces if inspections else (),
            changes=changes.account.namespaces if changes else (),
            signing_key=self._keys.public.signing if inspections or changes else None,
        )

    async def run(self, report_again: Callable[[], None]) -> None:
        """`report_again` is for when the gateway does not know the key, as after an outgoing pod's last report."""
        while self.abilities.signing_key:
            identity = self._identity()
            polling = asyncio.create_task(self._keep_polling(report_again)) if identity else None
            try:
                while self._identity() == identity:  # noqa: ASYNC110
                    await asyncio.sleep(0.25)
            finally:
                if polling:
                    polling.cancel()
                self._stop_work()
                await self._gateway.close()

    def _identity(self) -> tuple[str, Key] | None:
        """A rotation keeps this. With a credential for another hub or Target, the last one gets no more work done."""
        return (now.client.server, now.target) if (now := self._link.connection) else None

    async def _keep_polling(self, report_again: Callable[[], None]) -> None:
        backoff, complaint = Backoff(0.25, 10), ""
        while True:
            try:
                await self._poll(0 if backoff.is_active else LONGEST_WAIT)
            except Exception as error:  # whatever goes wrong here, the reports that bring new tokens must go on
                if isinstance(error, GoneError):
                    self._stop_work()
                if backoff.is_active and isinstance(error, RejectedError):
                    report_again()
                if complaint != (complaint := str(error) or type(error).__name__):
                    log.warning("Asking for work: %s", complaint)
                await asyncio.sleep(backoff.next())
            else:
                log.log(logging.INFO if complaint else logging.DEBUG, "The gateway has answered")
                complaint = ""
                backoff.reset()

    async def _poll(self, seconds: int) -> None:
        # The hub offers nothing beyond the limit, and would not learn that there is room again.
        wait = min(seconds, 1) if len(self._under_way) >= MAX_WORK else seconds
        answer = await self._gateway.call("poll", Poll(under_way=tuple(self._under_way), wait=wait), self._keys)
        try:
            offers = Offers.model_validate_json(answer).offers
        except ValueError:
            raise Failure("the gateway's answer cannot be read; upgrade the agent") from None
        for offer in offers:
            if offer.work not in self._under_way and len(self._under_way) < MAX_WORK:
                self._under_way[offer.work] = task = asyncio.create_task(self._do(offer))
                task.add_done_callback(partial(self._forget, offer.work))

    async def _do(self, offer: Offer) -> None:
        if offer.request and self._inspections:
            await self._inspect(self._inspections, offer.id, offer.request)
        elif not offer.request and self._changes:
            call = partial(self._gateway.call, "change")
            await ChangeTask(offer.id, call, lambda: self._keys, self._changes.login_for).run()
        else:
            await asyncio.sleep(LONGEST_WAIT)  # that ability is off; this keeps it from being offered again at once

    async def _inspect(self, inspections: Inspections, inspection_id: str, request: TargetInspectionSpec) -> None:
        try:
            answer = await inspections.answer(inspection_id, request)
            await with_retries(partial(self._gateway.call, "inspection", answer), lambda: self._keys)
        except Failure as error:
            log.warning("Letting go of inspection %s: %s", inspection_id, error)
            await asyncio.sleep(1)  # it may be offered again

    def _forget(self, work: Work, _: asyncio.Task[None]) -> None:
        del self._under_way[work]

    def _stop_work(self) -> None:
        for work, task in self._under_way.items():
            log.warning("Stopping %s (%s): the agent is cut off", work.id, work.stage)
            task.cancel()
