"""The admission webhook's server. The chart's `matchConditions` keep away every write that needs no rule."""

import asyncio
import base64
import contextlib
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

import kopf
import orjson
from aiohttp import web
from pydantic import ValidationError

from legation.admission.refusals import AdmissionError
from legation.api.base import Json, Object
from legation.errors import Failure
from legation.hub.author import Author
from legation.hub.feature import Mutation, Observer, Rule
from legation.kube import answers
from legation.kube.client import Client

log = logging.getLogger(__name__)

Handler = Callable[..., Awaitable[None]]

_MAX_REVIEW = 8 << 20  # the old and the new object, each up to what the API server takes
# The API server goes on using a connection to a pod that has left the Service, and refuses the write if it then breaks.
# So none lasts as long as the pod's preStop pause.
_CONNECTION_SECONDS = 2
_LARGE = 128 * 1024  # pruning more than this may take over 50 ms
_DEMAND_SECONDS = 0.5
_REASONS = {400: "BadRequest", 403: "Forbidden"}
_REQUEST: ContextVar[Json] = ContextVar("request")
_IS_LARGE: ContextVar[bool] = ContextVar("is_large", default=False)


class Webhook:
    def __init__(
        self,
        client: Client,
        rules: Sequence[Rule[Any] | Mutation[Any] | Observer],
        tls: ssl.SSLContext,
        address: tuple[str, int],
    ) -> None:
        """The rules for one kind are checked in the order given, and the first refusal counts."""
        self._client = client
        self._rules = rules
        self._tls = tls
        self._address = address
        self._listening = False
        self._asked_since = self._asked_at = float("-inf")

    def is_busy(self) -> bool:
        """Whether somebody is applying one object after another, whose writes compete with ours for the API server."""
        return monotonic() - self._asked_at < _DEMAND_SECONDS < self._asked_at - self._asked_since

    def why_unready(self) -> str | None:
        return None if self._listening else "the webhook is not listening yet"

    def validators(self) -> Iterator[tuple[str, Handler]]:
        """A Kopf handler for each kind that has rules, with the kind's plural."""
        rules = [rule for rule in self._rules if isinstance(rule, Rule)]
        for kind in dict.fromkeys(rule.kind for rule in rules):
            yield kind.plural, self._validator(kind, [rule for rule in rules if rule.kind is kind])

    def mutators(self) -> Iterator[tuple[str, Handler]]:
        return ((rule.kind.plural, self._mutator(rule)) for rule in self._rules if isinstance(rule, Mutation))

    def _note_demand(self) -> None:
        if (now := monotonic()) - self._asked_at >= _DEMAND_SECONDS:
            self._asked_since = now
        self._asked_at = now

    def _validator(self, kind: type[Object], rules: Sequence[Rule[Any]]) -> Handler:
        async def validate(*, userinfo: Any, warnings: list[str], **_: Any) -> None:
            body, old = _objects()
            with _answering(kind):
                new, author = kind.model_validate(body), Author(self._client, userinfo, warnings)
                before = _parsed(kind, old)
                for rule in rules:
                    if _IS_LARGE.get():  # all rules together would hold up the event loop
                        await asyncio.sleep(0)
                    await rule.check(author, new, before)

        return validate

    def _mutator(self, mutation: Mutation[Any]) -> Handler:
        async def mutate(*, userinfo: Any, patch: Any, **_: Any) -> None:
            body, old = _objects()
            try:
                # With generateName, it has no name yet.
                new = mutation.kind.model_validate({**body, "metadata": {"name": "", **body["metadata"]}})
            except ValidationError:
                return  # the CRD's schema is checked next, and says it better
            with _answering(mutation.kind):
                author = Author(self._client, userinfo, [])
                if annotations := mutation.annotations(author, new, _parsed(mutation.kind, old)):
                    patch.metadata.annotations.update(annotations)

        return mutate

    async def serve(self, review: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        """Kopf's own server closes its port to change a certificate, takes only 1 MB, and gives kubectl no reason."""
        first_used: WeakKeyDictionary[object, float] = WeakKeyDictionary()  # by the task that serves a connection
        observers = {rule.path: rule for rule in self._rules if isinstance(rule, Observer)}

        async def answer(request: web.Request) -> web.Response:
            reply: Any
            try:
                if observer := observers.get(request.match_info["id"]):
                    reply = _observed(observer, await _review_in(request))
                else:
                    reply = await review(_for_kopf(await _review_in(request)), webhook=request.match_info["id"])
                self._note_demand()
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
            self._listening = True
            yield kopf.WebhookClientConfig()
            await asyncio.Future()
        finally:
            self._listening = False
            await runner.cleanup()


async def _review_in(request: web.Request) -> Any:
    """Models are read by recursion. What is pruned stays deep enough for a rule to refuse it and say why."""
    body = await request.read()
    _IS_LARGE.set(is_large := len(body) > _LARGE)
    return await asyncio.to_thread(answers.parse_shallow, body) if is_large else answers.parse_shallow(body)


def _for_kopf(review: Any) -> Any:
    """Kopf copies and compares what it is given, which is slow for a large object. So it gets only the metadata."""
    _REQUEST.set(request := review["request"])
    return review | {"request": request | {name: _head(request.get(name)) for name in ("object", "oldObject")}}


def _head(body: Json | None) -> Json | None:
    if body is None:
        return None
    metadata = {name: value for name, value in body["metadata"].items() if name != "managedFields"}
    return {"apiVersion": body["apiVersion"], "kind": body["kind"], "metadata": metadata}


def _objects() -> tuple[Json, Json | None]:
    """The object under review, whole, and its old form. In a deletion both are the old one."""
    request = _REQUEST.get()
    return request.get("object") or request["oldObject"], request.get("oldObject")


def _observed(observer: Observer, review: Json) -> Json:
    """This is answered without Kopf, whose handlers cannot write into the API server's audit log."""
    answer, response = observer.answer(review["request"]), {"uid": review["request"]["uid"], "allowed": True}
    if answer.patch:
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(orjson.dumps(answer.patch)).decode()}
    if answer.audit_id:
        response["auditAnnotations"] = {"id": answer.audit_id}
    return {"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}


def _parsed(kind: type[Object], old: Any) -> Object | None:
    return kind.model_validate(old) if old is not None else None


@contextlib.contextmanager
def _answering(kind: type[Object]) -> Iterator[None]:
    """Turns whatever a rule raises into a refusal. The webhook fails closed."""
    try:
        yield
    except AdmissionError as refusal:
        raise kopf.AdmissionError(str(refusal), code=refusal.code) from None
    except Failure as error:
        raise kopf.AdmissionError(f"the request could not be checked; try again ({error})", code=503) from None
    except ValidationError as error:  # its own message would put the object's values into the log
        first = error.errors(include_input=False)[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        log.error("A %s cannot be read for admission: %s", kind.__name__, cause)
        raise kopf.AdmissionError(f"the operator cannot read this object: {cause}", code=400) from None
    except Exception:
        log.exception("An admission rule for %s failed", kind.__name__)
        raise kopf.AdmissionError("the request could not be checked; see the operator's log", code=500) from None
