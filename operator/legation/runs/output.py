"""A run's output, in ConfigMaps that the run owns. Each is a page, and each of its keys a chunk."""

from legation.api import keys, names
from legation.api.run import AgentRun
from legation.errors import Failure
from legation.hub import run_files
from legation.hub.run_records import Output
from legation.kube import resources
from legation.kube.client import ApiError, Client
from legation.protocol.work import LOSS_KEY, MAX_OUTPUT, loss_note

CUT = f"\n[The output is cut here, at {MAX_OUTPUT >> 20} MiB. The run goes on.]\n"
_PAGE = 64 * 1024
_OVERHEAD = 32  # of a key, so that tiny chunks fill a page too


async def append(client: Client, run: AgentRun, before: Output, text: str) -> Output:
    """Repeating this with the same `before` stores the chunk once."""
    content, room = text.encode(errors="replace"), MAX_OUTPUT - before.size
    cut = len(content) + _OVERHEAD > room
    chunk = {f"{before.chunks:08}": content[: max(room, 0)].decode(errors="ignore") + CUT * cut}
    size = len(content) + _OVERHEAD
    digest = run_files.output_digest(before.digest, *chunk.values())
    after = before.but(chunks=before.chunks + 1, size=before.size + size, cut=cut, refusal=None, digest=digest)
    if before.page_uid is not None and before.page_size < _PAGE:
        try:
            key = run.key[0], names.log_page(run.id, before.page)
            await client.patch(resources.CONFIG_MAPS, key, {"metadata": {"uid": before.page_uid}, "data": chunk})
            return after.but(page_size=before.page_size + size)
        except ApiError as error:
            if error.status != 404:
                raise
    elif before.page_uid is not None:
        after = after.but(page=before.page + 1)
    key = run.key[0], names.log_page(run.id, after.page)
    labels = keys.labels("run-output") | {keys.RUN: run.id}
    metadata = {"namespace": key[0], "name": key[1], "labels": labels, "ownerReferences": [run.as_owner()]}
    try:
        page = await client.create(resources.CONFIG_MAPS, {"metadata": metadata, "data": chunk})
    except ApiError as error:
        if error.status != 409 or (found := await client.get(resources.CONFIG_MAPS, key)) is None:
            raise
        if not keys.is_ours((page := found)["metadata"].get("labels")):
            raise Failure(f"ConfigMap {key[1]} is somebody else's") from None
    return after.but(page_size=size, page_uid=page["metadata"]["uid"])


def loss(stored: Output) -> str | None:
    """What a run that has ended lacks of its output."""
    if stored.refusal is None and not stored.unsent:
        return None
    kept = stored.size - stored.chunks * _OVERHEAD
    amount = f"{stored.unsent:,} bytes of output" if stored.unsent else "The output"
    lost = f"{amount} after the first {kept:,} bytes" if kept else f"All {amount.replace('The', 'the')}"
    return f"{lost} could not be stored, and {'are' if stored.unsent else 'is'} lost: {explain(stored)}."


def explain(stored: Output) -> str:
    refusal = (stored.refusal or "the hub did not take it").rstrip(".")
    return (
        f"{refusal}. Raise the namespace's quota for ConfigMaps, or delete old runs" if "quota" in refusal else refusal
    )


async def note_loss(client: Client, run: AgentRun, stored: Output) -> None:
    """In the last page, which a quota on their number does not keep from growing."""
    if stored.page_uid is not None and (lost := loss(stored)):
        patch = {"metadata": {"uid": stored.page_uid}, "data": {LOSS_KEY: loss_note(lost)}}
        await client.patch(resources.CONFIG_MAPS, (run.key[0], names.log_page(run.id, stored.page)), patch)
