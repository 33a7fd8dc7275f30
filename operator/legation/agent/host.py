"""The host agent: enrols by code or attests through SPIRE, long-polls the gateway, and takes its runs."""

import asyncio
import contextlib
import logging
import os
import secrets
import ssl
import sys
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from legation import __version__
from legation.agent import files, keyring, overrides
from legation.agent.changes import ChangeTask
from legation.agent.execution import ContainerEngine, Engine, Limits
from legation.agent.gateway import GatewayClient, RejectedError
from legation.agent.host_changes import HostLogins, lasting_key
from legation.agent.jobs import Run
from legation.agent.runner_check import RETRY_SECONDS, RunnerCheck
from legation.agent.updates import Updates
from legation.backoff import Backoff
from legation.errors import Failure
from legation.protocol import changes, codes, sealing, work
from legation.protocol.messages import LONGEST_WAIT, Commands, Enrol, Poll, Report
from legation.protocol.policy import Policy
from legation.protocol.settings import CODE_FILE, POLICY_FILE, Settings
from legation.protocol.signing import PrivateKeys
from legation.protocol.upgrades import (
    ONLINE_FILE,
    OUTCOME_FILE,
    REQUEST_FILE,
    RUNNER_VARIABLE,
    UPGRADE_VARIABLE,
    Online,
    Outcome,
    Upgrade,
)
from legation.protocol.verdict import Verdict

log = logging.getLogger(__name__)

_MAX_BACKOFF = 15.0
_MOST_RUNS = 8


class _RestartRequestedError(Exception):
    pass


class HostAgent:
    def __init__(
        self, home: Path, settings: Settings, gateway: GatewayClient, engine: Engine, *, allow_loopback: bool
    ) -> None:
        self._home = home
        self._config = home / "config"
        self._state = state = home / "state"
        self._engine = engine
        self._allow_loopback = allow_loopback
        self._runs: dict[str, asyncio.Task[None]] = {}
        self._changes: dict[str, asyncio.Task[None]] = {}
        self._settings = settings
        self._gateway = gateway
        self._keys = keyring.Keyring() if settings.attests else keyring.load(state)
        self._code: str | None = None  # the file is deleted after two minutes, and the hub may be away for longer
        self._first_keys = PrivateKeys.generate()
        self._policy_error = ""
        self._runner = RunnerCheck(engine)
        self._boot = secrets.token_hex(8)
        self._updates = Updates(home, gateway)
        self._upgrade = os.environ.get(UPGRADE_VARIABLE)

    async def run(self) -> None:
        try:
            await self._stay_in_touch()
        finally:
            for task in (tasks := [*self._runs.values(), *self._changes.values()]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _stay_in_touch(self) -> None:
        backoff, online = Backoff(0.5, _MAX_BACKOFF), False
        while True:
            try:
                await self.step(wait=LONGEST_WAIT if online else 0)  # the first poll is answered at once
            except Failure as error:
                log.warning("%s", error)
                # SPIRE takes some seconds to hand a new node its identity, and asking it costs the hub nothing.
                attesting = self._settings.attests and self._keys.current is None
                online, pause = False, backoff.next()
                await asyncio.sleep(min(pause, 2) if attesting and not isinstance(error, RejectedError) else pause)
            else:
                if not online:
                    log.info("Online at %s", self._settings.gateway_url)
                online = True
                backoff.reset()

    async def step(self, wait: int) -> None:
        await self._runner.update(self._policy())
        if self._runner.error:
            wait = min(wait, RETRY_SECONDS)
        if not self._settings.attests:
            self._look_for_code()
        elif self._keys.current is None:
            await self._attest()
        if self._keys.next:
            try:
                await self._move_to(self._keys.next)
            except RejectedError:
                if self._keys.current is None:
                    raise
        if self._keys.current is None:
            raise Failure(
                f"not enrolled, and there is no code in {self._config / CODE_FILE}; see `legation host enrol`"
            )
        try:
            commands = await self._poll(self._keys.current, wait)
        except RejectedError:
            if self._settings.attests:  # a restored hub may have forgotten these keys
                with contextlib.suppress(Failure):
                    await self._attest()
            raise
        await self._carry_out(commands, self._keys.current)
        if commands.rotate_keys and (self._keys.next is None or self._keys.next_is_for_code):
            self._keep(next=PrivateKeys.generate(), next_is_for_code=False)
        elif commands.rotate_keys:
            raise Failure("the hub has not taken the new keys yet")

    async def _carry_out(self, commands: Commands, keys: PrivateKeys) -> None:
        if self._upgrade and not self._runner.error:  # the updater waits for this, or puts the earlier agent back
            files.write(self._home / ONLINE_FILE, Online(upgrade=self._upgrade))
            self._upgrade = None
        for run_id in commands.offers:
            self._take(run_id)
        if commands.changes and not self._changes:
            logins = HostLogins(self._home, self._gateway.agent_id, allow_loopback=self._allow_loopback)
            call = partial(self._gateway.call, "change")
            change = ChangeTask(commands.changes[0], call, self._present_keys, logins.login_for)
            self._changes[commands.changes[0]] = task = asyncio.create_task(change.run())
            task.add_done_callback(lambda _: self._changes.clear())
        if commands.update:
            probe = partial(self._gateway.call, "poll", Poll(report=self._report()), keys)
            await self._updates.apply(commands.update, keys.sealing, probe)
        if commands.upgrade and not self._runs:
            files.write(self._home / REQUEST_FILE, commands.upgrade)
        if commands.restart and not self._runs:
            raise _RestartRequestedError

    def _take(self, run_id: str) -> None:
        if run_id not in self._runs and len(self._runs) < _MOST_RUNS:
            run = Run(run_id, self._gateway, self._present_keys)
            self._runs[run_id] = task = asyncio.create_task(run.carry_out(self._engine, self._limits))
            task.add_done_callback(lambda _: self._runs.pop(run_id))

    def _present_keys(self) -> PrivateKeys:
        return self._keys.current or self._first_keys

    def _limits(self) -> Limits:
        return Limits(
            Policy.read(self._config / POLICY_FILE), Verdict.read(self._home), allow_loopback=self._allow_loopback
        )

    async def _attest(self) -> None:
        keys = self._keys.current or self._first_keys
        await self._gateway.call("attest", keys.public, keys)
        log.info("Attested, as key %s", keys.public.id)
        self._keep(current=keys, next=None)
        keyring.erase(self._state)  # of an agent that has been migrated

    def _look_for_code(self) -> None:
        """Each code gets keys of its own, so that enrolling again never revives a revoked one."""
        try:
            self._code = (self._config / CODE_FILE).read_text("utf-8-sig").strip() or self._code
        except FileNotFoundError:
            pass
        except (OSError, UnicodeDecodeError) as error:
            if self._keys.current is None:
                raise Failure(f"cannot read {self._config / CODE_FILE} ({type(error).__name__})") from None
        if self._code and (digest := codes.digest_of(self._code)) != self._keys.last_code:
            self._keep(next=PrivateKeys.generate(), next_is_for_code=True, last_code=digest)

    async def _move_to(self, new: PrivateKeys) -> None:
        """The hub may have these keys already, if a reply was lost, so only a poll with them decides."""
        refusal = None
        try:
            if self._keys.next_is_for_code and self._code:
                await self._gateway.call("enrol", Enrol(code=self._code, keys=new.public), new)
            elif self._keys.current and not self._keys.next_is_for_code:
                await self._gateway.call("keys", new.public, self._keys.current)
        except RejectedError as error:
            refusal = error
        try:
            await self._poll(new, 0)
        except RejectedError as error:
            raise refusal or error from None
        log.info("%s, as key %s", "Enrolled" if self._keys.next_is_for_code else "Rotated", new.public.id)
        self._keep(current=new, next=None, next_is_for_code=False)

    async def _poll(self, keys: PrivateKeys, wait: int) -> Commands:
        """A poll that is being held is given up once its report is out of date."""
        report = self._report()
        call = asyncio.create_task(self._gateway.call("poll", Poll(report=report, wait=wait), keys))
        try:
            while wait and not call.done():
                await asyncio.wait(
                    [call, *self._runs.values(), *self._changes.values()],
                    timeout=2,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                if not call.done() and self._report() != report:
                    return Commands()
            answer = await call
        finally:
            call.cancel()
        with contextlib.suppress(ValidationError):
            return Commands.model_validate_json(answer)
        raise Failure(f"what answers at {self._settings.gateway_url} is not a Legation gateway")

    def _policy(self) -> Policy | None:
        try:
            return Policy.read(self._config / POLICY_FILE)
        except Failure:  # the report says why
            return None

    def _report(self) -> Report:
        policy, error, changes_key = None, "", ""
        try:
            policy = Policy.read(self._config / POLICY_FILE)
            changes_key = sealing.recipient_of(lasting_key(self._home)) if policy.changes else ""
        except Failure as failure:
            if (error := str(failure)[:512]) != self._policy_error:
                log.error("Nothing is allowed until this is fixed: %s", error)
        self._policy_error = error
        asked, outcome = files.read(self._home / REQUEST_FILE, Upgrade), files.read(self._home / OUTCOME_FILE, Outcome)
        return Report(
            version=__version__,
            boot=self._boot,
            policy_error=error,
            runner_error=self._runner.error,
            running=len(self._runs),
            runs=tuple(self._runs),
            job_types=(work.ANSIBLE, work.KUBERNETES, work.RUN_ACCOUNTS, work.PROJECTS, changes.JOB_TYPE),
            changes=tuple(self._changes),
            changes_key=changes_key,
            verdict=Verdict.read(self._home),
            upgradable=policy is not None and policy.upgrades is not None,
            upgrade=outcome if outcome.id == asked.id else Outcome(id=asked.id),
            **self._updates.report(),
        )

    def _keep(self, **changes: object) -> None:
        changed = self._keys.model_copy(update=changes)
        if not self._settings.attests:
            keyring.save(self._state, changed)
        self._keys = changed


async def run(home: Path, *, engine: Engine | None = None, allow_loopback: bool = False) -> None:
    settings = overrides.first_boot(home)
    overrides.fill_empty_certificates(home)
    runner = os.environ.get(RUNNER_VARIABLE) or settings.runner_image
    engine = engine or ContainerEngine(runner, home=home)
    try:
        async with GatewayClient(settings, home) as gateway, engine:
            await HostAgent(home, settings, gateway, engine, allow_loopback=allow_loopback).run()
    except ssl.SSLError:
        raise Failure(f"the CAs in {home} are damaged; enrol the host again") from None
    except _RestartRequestedError:
        log.info("Restarting, as the hub asks")
        os.execv(sys.executable, sys.orig_argv)
