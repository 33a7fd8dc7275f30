"""Keeps a revocation that was made with kubectl on an object that Flux applies."""

from typing import TypeVar

from legation.api import keys
from legation.api.agent import WithAgent
from legation.kube.store import Store

A = TypeVar("A", bound=WithAgent)


async def pin_revocation(store: Store[A], subject: A) -> None:
    """Flux drops what kubectl wrote, unless a second field manager has applied the same value.

    A revocation that Flux itself applied is not pinned, so that removing it from Git lifts it.
    """
    if subject.revoked and not subject.revocation_applied:
        meta = subject.metadata
        pin = {"namespace": meta.namespace, "name": meta.name, "uid": meta.uid}
        # With the resourceVersion, a revocation that has just been lifted is not put back.
        pin |= {"resourceVersion": meta.resource_version}
        annotations = {keys.CREDENTIAL: meta.annotations[keys.CREDENTIAL]}
        store.update(await store.client.apply(store.resource, {"metadata": {**pin, "annotations": annotations}}))
