"""One run, from its claim to its result: the executor's side of the talk with the gateway."""

import asyncio
import base64
import contextlib
import logging
import secrets
from collections.abc import Callable
from time import monotonic

import orjson
from pydantic import ValidationError

from legation.agent.execution import Engine, Limits, execute
from legation.agent.gateway import PATIENCE_SECONDS, GatewayClient, GoneError, RejectedError, with_retries
from legation.api.base import Model
from legation.errors import Failure
from legation.protocol import sealing, work
from legation.protocol.signing import PrivateKeys
from legation.protocol.work import ClaimRequest, Credentials, Finish, Job, Part, Progress, Result, RunAction, Taken
from legation.reasons import Reason

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 3  # so also how soon a cancelled run stops
_GATHER_SECONDS = 0.25


class Run:
    def __init__(self, run_id: str, gateway: GatewayClient, keys: Callable[[], PrivateKeys]) -> None:
        """`keys` gives the executor's present ones, which may be rotated in mid-run."""
        self._id = run_id
        self._gateway = gateway
        self._keys = keys
        self._claim = secrets.token_hex(16)
        self._unsent: list[str] = []
        self._room = work.MAX_OUTPUT + 1  # one more than fits, so that the hub marks the cut
        self._sending = Progress(claim=self._claim)
        self._news = asyncio.Event()

    async def carry_out(self, engine: Engine, limits: Callable[[], Limits]) -> None:
        """The work goes on through a short outage of the hub. A long one stops it, since nobody could cancel it."""
        try:
            request = ClaimRequest(claim=self._claim, abilities=(work.RUN_ACCOUNTS, work.YAML_VARS, work.PROJECTS))
            answer, keys = await self._call("claim", request)
            log.info("Holding run %s", self._id)
            working = asyncio.create_task(self._work(answer, keys, engine, limits))
            working.add_done_callback(lambda _: self._news.set())
            try:
                await self._keep_in_touch(working)
            finally:
                working.cancel()
                await asyncio.wait([working])
            await self._finish(working.result())
            log.info("Run %s ended: %s", self._id, working.result().reason)
        except Failure as error:
            log.warning("Letting go of run %s: %s", self._id, error)
            await asyncio.sleep(1)  # it may be offered again

    async def _work(self, answer: bytes, keys: PrivateKeys, engine: Engine, limits: Callable[[], Limits]) -> Result:
        try:
            job = Job.model_validate_json(answer)
            self._sending = Progress(claim=self._claim, number=job.first_chunk)
            purpose = job.model_copy(update={"id": self._id}).purpose(self._gateway.agent_id)
            credentials = Credentials.model_validate_json(sealing.unseal(job.sealed, keys.sealing, purpose))
            content = b""
            for number in range(job.parts):
                part, _ = await self._call("content", Part(claim=self._claim, number=number))
                if len(content := content + base64.b64decode(orjson.loads(part)["data"])) > work.MAX_CONTENT:
                    raise Failure("the playbook's tree is too large")
        except ValidationError:
            return Result(
                succeeded=False, reason=Reason.RUNNER_FAILED, message="The agent cannot read this job; upgrade it"
            )
        except Failure as error:
            return Result(
                succeeded=False, reason=Reason.RUNNER_FAILED, message=f"The job did not arrive: {error}"[:1000]
            )
        try:
            allowed = limits()
        except Failure as error:
            return Result(
                succeeded=False, reason=Reason.POLICY_DENIED, message=f"The agent allows nothing: {error}"[:1000]
            )
        self._emit(f"{job.notice}\n" if job.notice else "")
        return await execute(job, credentials, content, engine=engine, limits=allowed, emit=self._emit)

    def _emit(self, text: str) -> None:
        if text := text[: self._room].encode(errors="replace").decode():
            self._room -= len(text)
            self._unsent.append(text)
            self._news.set()

    async def _keep_in_touch(self, working: asyncio.Task[Result]) -> None:
        """Until the work is done, and its output is stored or cannot be."""
        good_at, refusals = monotonic(), 0
        while not working.done() or ((self._unsent or self._sending.text) and refusals < 3):
            if not self._unsent and not self._sending.text:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._news.wait(), _HEARTBEAT_SECONDS)
                self._news.clear()
            if sum(map(len, self._unsent)) < work.MAX_CHUNK:
                await asyncio.wait([working], timeout=_GATHER_SECONDS)
            if working.done() and not self._unsent and not self._sending.text:
                return
            try:
                refusals = 0 if await self._send() else refusals + 1
                good_at = monotonic()
                await asyncio.sleep(1 if refusals else 0.025)
            except GoneError:
                raise
            except Failure as error:
                if monotonic() - good_at > (PATIENCE_SECONDS if isinstance(error, RejectedError) else work.MAX_SILENCE):
                    raise
                await asyncio.sleep(1)

    async def _send(self) -> bool:
        """False if the hub has heard, but could not store the output."""
        if not self._sending.text:
            text = "".join(self._unsent)
            self._unsent = [rest] if (rest := text[work.MAX_CHUNK :]) else []
            self._sending = self._sending.model_copy(update={"text": text[: work.MAX_CHUNK]})
        taken = Taken.model_validate_json(
            await self._gateway.call_run(self._id, "progress", self._sending, self._keys())
        )
        if taken.cut:
            self._unsent, self._room = [], 0
        elif self._sending.text and taken.chunks <= self._sending.number:
            return False
        self._sending = Progress(claim=self._claim, number=taken.chunks)
        return True

    async def _finish(self, result: Result) -> None:
        """The hub waits for a silent executor, so a result is worth bringing through a long outage too."""
        unsent = sum(len(text.encode()) for text in (self._sending.text, *self._unsent))
        deadline = monotonic() + work.MAX_SILENCE
        while True:
            try:
                await self._call("finish", Finish(claim=self._claim, result=result, unsent=unsent))
                return
            except Failure as error:
                if isinstance(error, GoneError | RejectedError) or monotonic() > deadline:
                    raise

    async def _call(self, action: RunAction, message: Model) -> tuple[bytes, PrivateKeys]:
        return await with_retries(lambda keys: self._gateway.call_run(self._id, action, message, keys), self._keys)
