"""Carries out one job: admits it, hands a runner its plan, and masks all that comes back."""

import asyncio
import base64
import contextlib
import json
import logging
from collections.abc import Callable
from typing import cast

from legation.agent.execution import masking, reports, steps
from legation.agent.execution.addresses import UnresolvedError
from legation.agent.execution.cluster_access import ClusterAccess
from legation.agent.execution.engine import Engine, Launch
from legation.agent.execution.limits import Limits, Permit, admit
from legation.api.login import Login
from legation.errors import Blocked, Failure
from legation.protocol.work import Credentials, Job, Result
from legation.reasons import Reason
from legation.runner.plan import KUBECONFIG, Machines, Options, Plan, Playbook, Source

log = logging.getLogger(__name__)
_MAX_REPORT = 8 << 20


async def execute(
    job: Job, credentials: Credentials, content: bytes, *, engine: Engine, limits: Limits, emit: Callable[[str], None]
) -> Result:
    """Raises nothing but a cancellation, and by then the whole job is gone. `emit` gets the output, masked."""
    masker, report = masking.Masker(masking.spellings(credentials)), bytearray()
    access = None
    if credentials.cloud_token:
        cloud = Login(job.endpoint, credentials.ca, credentials.cloud_token)
        access = ClusterAccess(job, cloud, direct=limits.policy is not None, emit=lambda text: emit(masker.whole(text)))

    def output(data: bytes) -> None:
        if text := masker.feed(data):
            emit(text)

    def reported(data: bytes) -> None:
        report.extend(data[: _MAX_REPORT - len(report)])

    try:
        # The stack ends last, so that removing the run's account does not count against its time.
        async with contextlib.AsyncExitStack() as stack, asyncio.timeout(job.timeout) as deadline:
            permit = await admit(job, limits)
            if access is not None:
                credentials = credentials.model_copy(update={"token": await stack.enter_async_context(access.token())})
                masker = masking.Masker(masking.spellings(credentials))
            plan = json.dumps(_plan(job, credentials, content, permit)).encode() + b"\n"
            try:
                await engine.run(Launch(job.id, plan, permit.network, permit.image), output, reported)
            finally:
                if rest := masker.finish():
                    emit(rest)
        result = await reports.read(bytes(report), job, masker, allow_loopback=limits.allow_loopback)
        if result.listing is not None:
            emit(masker.whole(f"[The run's hosts: {', '.join(map(str, result.listing.hosts)) or 'none'}.]\n"))
    except UnresolvedError as error:
        result = reports.unresolved(error, job, masker)
    except Failure as error:
        result = reports.result(
            error.reason if isinstance(error, Blocked) else Reason.RUNNER_FAILED, str(error), masker
        )
    except Exception as error:
        if deadline.expired():
            result = reports.result(
                Reason.TIMED_OUT, f"The run was stopped after its timeout of {job.timeout}s.", masker
            )
        else:
            result = reports.result(
                Reason.RUNNER_FAILED, f"The runner could not be run: {type(error).__name__}: {error}", masker
            )
            log.warning("Run %s: %s", job.id, result.message)
    return result.model_copy(update={"account_removed": access is not None and access.removed})


def _plan(job: Job, credentials: Credentials, content: bytes, permit: Permit) -> Plan:
    commands, files = steps.build(job.steps, job.timeout)
    if job.endpoint:
        files[KUBECONFIG] = Login(job.endpoint, credentials.ca, credentials.token).kubeconfig().decode()
    if job.play is None:
        return Plan(files=files, commands=commands, playbook=None)
    playbook = Playbook(
        content=base64.b64encode(content).decode(),
        path=job.play.path,
        extra_vars=job.play.extra_vars,
        extra_vars_yaml=job.play.extra_vars_yaml,
        check=job.play.check,
        machines=None,
        options=cast(Options, job.play.model_dump(include=set(Options.__annotations__))),
        vault_passwords=credentials.vault_passwords,
        secret_vars=credentials.variables,
    )
    if inventory := job.inventory:
        playbook["machines"] = Machines(
            addresses=permit.addresses,
            groups={name: list(members) for name, members in inventory.groups.items()},
            connection=inventory.connection,
            port=inventory.port,
            host_key_checking=inventory.host_key_checking,
            username=credentials.username,
            private_key=credentials.private_key,
            password=credentials.password,
            become_password=credentials.become_password,
            known_hosts=credentials.known_hosts,
            ca=credentials.ca,
        )
        if not inventory.hosts:
            source, listed = inventory.source, inventory.listed
            playbook["source"] = Source(
                paths=[*source.paths] if source else [],
                text=(source and source.inline) or "",
                expected=None if listed is None else {host.name: host.address for host in listed},
            )
    if job.needs_projects:
        return Plan(files=files, commands=[], playbook=None, project=playbook)
    return Plan(files=files, commands=[], playbook=playbook)
