"""Makes the one GET of an inspection, after the agent's own check of it."""

from legation.agent.abilities.account import Account
from legation.api.inspection import MAX_ANSWER, TargetInspectionSpec
from legation.errors import Failure
from legation.kube.remote import Remote
from legation.protocol import inspection
from legation.protocol.clusters import Inspected
from legation.protocol.inspection import Answer

_TOO_LONG = Answer.refusal(413, "the answer is too long for an inspection; use a selector, or a smaller --chunk-size")


class Inspections:
    def __init__(self, account: Account) -> None:
        self.account = account

    async def answer(self, inspection_id: str, request: TargetInspectionSpec) -> Inspected:
        try:
            answer = await self._read(request)
        except inspection.NotInspectableError as error:
            answer = Answer.refusal(403, f"the agent refuses it: {error}")
        except Failure as error:
            answer = Answer.refusal(502, f"the agent cannot ask its cluster: {error}")
        if len(sealed := answer.seal(request.recipient, inspection_id)) > MAX_ANSWER:
            answer, sealed = _TOO_LONG, _TOO_LONG.seal(request.recipient, inspection_id)
        return Inspected(id=inspection_id, answer=sealed, status=answer.status)

    async def _read(self, request: TargetInspectionSpec) -> Answer:
        namespace, login = inspection.check(request, self.account.namespaces), await self.account.login()
        is_log, body, is_cut = inspection.is_log(request), bytearray(), False
        async with (
            Remote(login.server, login.ca, login.token) as cluster,
            cluster.streaming(request.path, request.query, request.accept or "application/json") as response,
        ):
            async for chunk in response.content.iter_any():
                body += chunk
                if is_log and len(body) > inspection.MAX_LOG:
                    del body[: -inspection.MAX_LOG]
                    is_cut = True
                elif len(body) > inspection.MAX_BODY:
                    return _TOO_LONG
        if response.status == 401:
            self.account.forget_token()
        if response.status == 403 and namespace and (unbound := await self.account.why_unbound(namespace)):
            return Answer.refusal(403, unbound)
        if is_cut:
            del body[: body.find(b"\n", 0, -1) + 1]  # the rest of a line
        return Answer(response.status, response.headers.get("Content-Type", ""), bytes(body), is_cut)
