"""From a runner's Report to the Result for the hub. All that a runner says is masked, and only then cut short."""

import asyncio
import contextlib
import json
from typing import Any

from pydantic import ValidationError

from legation.agent.execution import addresses
from legation.agent.execution.masking import Masker
from legation.api.base import Model
from legation.api.run import MAX_FAILURES, MAX_HOSTS, Recap, TaskFailure
from legation.errors import Failure, Stalled
from legation.protocol.work import MAX_BODY, InventoryHost, Job, Listing, Result
from legation.reasons import Reason

_MAX_MESSAGE = 1000
_LOOKUP_SECONDS = 30
_MAX_LISTING = 256 * 1024  # the run's record holds it


def result(reason: str, message: str, masker: Masker, **details: Any) -> Result:
    message = _line(message, masker, _MAX_MESSAGE)
    return Result(succeeded=reason == Reason.SUCCEEDED, reason=reason, message=message, **details)


def unresolved(error: addresses.UnresolvedError, job: Job, masker: Masker) -> Result:
    """No task has run, so each of the run's hosts is still to be done."""
    hosts = sorted(job.inventory.hosts if job.inventory else ())
    recap = [
        Recap(host=host, unreachable=1) if host in error.hosts else Recap(host=host, unfinished=True) for host in hosts
    ]
    return result(error.reason, str(error), masker, recap=recap)


async def read(said: bytes, job: Job, masker: Masker, *, allow_loopback: bool) -> Result:
    try:
        report = json.loads(said.strip().rpartition(b"\n")[2])
        if job.needs_projects and not report.get("knows_projects"):
            remedy = "give the agent a newer AgentRelease, with its runner"
            raise Stalled(Reason.UNSUPPORTED, f"Nothing was run, since the runner's image is too old; {remedy}.")
        recap = [
            Recap.model_validate({**entry, "host": masker.whole(entry["host"])[:253]})
            for entry in report.get("recap", [])[: MAX_HOSTS + 1]
        ]
        failures = [
            TaskFailure(
                host=masker.whole(entry["host"])[:253],
                task=_line(entry["task"], masker, 200),
                message=_line(entry["message"], masker, 500),
            )
            for entry in report.get("failures", [])[:MAX_FAILURES]
        ]
        listing = _listing(report["listing"], masker) if job.only_lists and "listing" in report else None
        found = result(report["reason"], report["message"], masker, recap=recap, failures=failures)
    except (ValueError, TypeError, KeyError, AttributeError):
        last = masker.whole(said.decode(errors="replace")).strip()[-800:] or "it may have run out of memory"
        raise Failure(f"The runner ended without a result: {last}") from None
    if listing is not None:
        return found.model_copy(update={"listing": _fitted(await _resolved(listing, allow_loopback))})
    return found if _size(found) < MAX_BODY - 1024 else found.model_copy(update={"failures": ()})


def _size(message: Model) -> int:
    return len(message.model_dump_json(by_alias=True).encode())


def _fitted(listing: Listing) -> Listing:
    for candidate in (listing, Listing(hosts=listing.hosts)):
        if _size(candidate) <= _MAX_LISTING:
            return candidate
    raise Stalled(Reason.INVENTORY_INVALID, "The names of the inventory's hosts are too long in all; give a limit.")


def _listing(given: dict[str, Any], masker: Masker) -> Listing:
    def host(entry: dict[str, Any]) -> InventoryHost:
        address = entry["address"]
        try:
            is_secret = address is not None and masker.whole(address) != address
            return InventoryHost(name=entry["name"], address=address, port=entry["port"], is_secret=is_secret)
        except ValidationError as error:
            field = str(error.errors()[0]["loc"][0])
            message = f"The inventory gives {entry['name']} the {field} {entry[field]!r}, which is none; correct it."
            raise Stalled(Reason.INVENTORY_INVALID, message) from None

    return Listing(hosts=tuple(map(host, given["hosts"])), groups=given["groups"])


async def _resolved(listing: Listing, allow_loopback: bool) -> Listing:
    names, found = list(dict.fromkeys(host.address for host in listing.hosts if host.address)), {}
    with contextlib.suppress(TimeoutError):  # the rest match no route, and the hub names them
        async with asyncio.timeout(_LOOKUP_SECONDS):
            async for name, some in addresses.resolve_each(names, allow_loopback=allow_loopback):
                if (address := addresses.preferred(some)) != name:
                    found[name] = address
    hosts = tuple(host.model_copy(update={"resolved": found.get(host.address or "")}) for host in listing.hosts)
    return listing.model_copy(update={"hosts": hosts})


def _line(text: str, masker: Masker, limit: int) -> str:
    line = " ".join(masker.whole(text).split()).encode(errors="replace").decode()
    return f"{line[: limit - 1]}…" if len(line) > limit else line
