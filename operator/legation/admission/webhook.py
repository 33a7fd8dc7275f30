"""Serves the rules through Kopf. The chart's `matchConditions` keep away every write that needs none."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import timedelta
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import kopf
from aiohttp import web
from pydantic import ValidationError

from legation.admission.author import Author
from legation.changes.admission import ChangeRules
from legation.delivery.admission import DeliveryRules
from legation.hosts.admission import HostRules
from legation.admission.refusals import AdmissionError
from legation.runs.admission import RunRules
from legation.api import keys, times
from legation.api.base import Object
from legation.api.change import ClusterChange
from legation.api.grant import ReferenceGrant
from legation.api.host import AgentHost
from legation.api.hostclass import AgentHostClass
from legation.api.registry import Registry
from legation.api.release import ComponentVersion, Release
from legation.api.run import AgentRun
from legation.api.target import Target
from legation.api.trust import AgentTrust
from legation.api.window import ChangeWindow
from legation.api.workload import WorkloadIdentity
from legation.errors import Failure
from legation.hub.context import Hub
from legation.tls import relaxed

Kind = TypeVar("Kind", bound=Object)

_MAX_REVIEW = 8 << 20  # the old and the new object, each up to what the API server takes
# The API server goes on using a connection to a pod that has left the Service, and refuses the write if it then breaks.
# So none lasts as long as the pod's preStop pause.
_CONNECTION_SECONDS = 1
_REASONS = {400: "BadRequest", 403: "Forbidden"}
_IDENTITY: Any = "legation"  # for peering, which is off; Kopf does not export its type


class _Connection(kopf.ConnectionInfo):
    def as_ssl_context(self) -> ssl.SSLContext:
        return relaxed(super().as_ssl_context())


class Webhook:
    def __init__(
        self,
        hub: Hub,
        rules: DeliveryRules,
        hosts: HostRules,
        runs: RunRules,
        changes: ChangeRules,
        tls: ssl.SSLContext,
        address: tuple[str, int],
        ca_file: str,
    ) -> None:
        self.listening = False
        self._hub = hub
        self._tls = tls
        self._address = address
        self._ca_file = ca_file
        self._registry = kopf.OperatorRegistry()
        self._guard(Release, rules.release)
        self._guard(ComponentVersion, rules.component)
        self._guard(Target, rules.target, changes.target)
        self._guard(Registry, rules.registry)
        self._guard(ReferenceGrant, rules.grant)
        self._guard(WorkloadIdentity, rules.identity)
        self._guard(AgentHost, hosts.host)
        self._guard(AgentHostClass, hosts.host_class)
        self._guard(ChangeWindow, hosts.window)
        self._guard(AgentTrust, hosts.trust)
        self._guard(AgentRun, runs.run)
        self._guard(ClusterChange, changes.change)
        self._stamp(changes)
        kopf.on.login(registry=self._registry)(self._login)

    async def run(self) -> None:
        """Serve until the process gets SIGTERM or SIGINT, which Kopf takes over."""
        logging.getLogger("kopf").setLevel(logging.WARNING)
        logging.getLogger("kopf.objects").setLevel(logging.CRITICAL)  # it logs every refusal as an error
        settings = kopf.OperatorSettings()
        settings.posting.enabled = False
        settings.scanning.disabled = True
        settings.process.ultimate_exiting_timeout = None
        settings.admission.server = self._serve
        # `kopf.operator` would wait at the end for every task in the process, and hold up the handover of the Lease.
        # Without an identity, Kopf looks up the name of the user, and a pod may run as one that has none.
        tasks = await kopf.spawn_tasks(
            registry=self._registry, settings=settings, identity=_IDENTITY, standalone=True, clusterwide=True
        )
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=3)

    def _guard(self, kind: type[Kind], *rules: Callable[[Author, Kind, Kind | None], Awaitable[None]]) -> None:
        async def validate(*, body: Any, userinfo: Any, warnings: list[str], **more: Any) -> None:
            old = more["old"]
            before = kind.model_validate(dict(old)) if old is not None else None
            try:
                for rule in rules:
                    await rule(Author(self._hub.client, userinfo, warnings), kind.model_validate(dict(body)), before)
            except AdmissionError as refusal:
                raise kopf.AdmissionError(str(refusal), code=refusal.code) from None
            except Failure as error:
                raise kopf.AdmissionError(f"the request could not be checked; try again ({error})", code=503) from None

        kopf.on.validate(keys.GROUP, keys.VERSION, kind.plural, id=kind.plural, registry=self._registry)(validate)

    def _stamp(self, changes: ChangeRules) -> None:
        async def mutate(*, body: Any, userinfo: Any, patch: Any, **more: Any) -> None:
            before = ClusterChange.model_validate(dict(more["old"])) if more["old"] is not None else None
            try:
                change = ClusterChange.model_validate(dict(body))
            except ValidationError:
                return  # the CRD's schema is checked next, and says it better
            if stamps := changes.stamps(Author(self._hub.client, userinfo, []), change, before):
                patch.metadata.annotations.update(stamps)

        kopf.on.mutate(keys.GROUP, keys.VERSION, ClusterChange.plural, id="stamp", registry=self._registry)(mutate)

    async def _login(self, **_: Any) -> kopf.ConnectionInfo:
        client = self._hub.client
        expiration = times.now() + timedelta(minutes=30)  # the pod's token is rotated
        return _Connection(
            server=client.server, ca_path=self._ca_file, token=await client.token(), expiration=expiration
        )

    async def _serve(self, review: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        """Kopf's own server closes its port to change a certificate, takes only 1 MB, and gives kubectl no reason."""
        first_used: WeakKeyDictionary[object, float] = WeakKeyDictionary()  # by the task that serves a connection

        async def answer(request: web.Request) -> web.Response:
            try:
                reply: Any = await review(await request.json(), webhook=request.match_info["id"])
            except Exception:  # anyone in the cluster can reach this port, with anything
                raise web.HTTPBadRequest(text="not an AdmissionReview of one of Legation's kinds") from None
            if (status := reply["response"].get("status")) and status["code"] in _REASONS:
                status["reason"] = _REASONS[status["code"]]
            response = web.json_response(reply)
            if monotonic() - first_used.setdefault(request.task, monotonic()) > _CONNECTION_SECONDS:
                response.force_close()
            return response

        app = web.Application(client_max_size=_MAX_REVIEW)
        app.add_routes([web.post("/{id}", answer)])
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
        await runner.setup()
        try:
            await web.TCPSite(runner, self._address[0] or None, self._address[1], ssl_context=self._tls).start()
            self.listening = True
            yield kopf.WebhookClientConfig()
            await asyncio.Future()
        finally:
            self.listening = False
            await runner.cleanup()
