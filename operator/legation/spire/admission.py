"""What the webhook refuses of WorkloadIdentities, and of a Target's `spec.spire`."""

from legation.admission.refusals import BadRequestError, need_secret, same_spec
from legation.api.target import Target
from legation.api.workload import WorkloadIdentity
from legation.hub.author import Author
from legation.hub.resources import resource_of


async def check_target(author: Author, new: Target, old: Target | None) -> None:
    if new.spec.spire and not same_spec(new, old):
        await need_secret(author, "spire.kubeconfigSecretRef", new.key[0], new.spec.spire.kubeconfig_secret_ref)


async def check_identity(author: Author, new: WorkloadIdentity, old: WorkloadIdentity | None) -> None:
    bodies = await author.client.list(resource_of(WorkloadIdentity), new.key[0])
    if collision := new.collision(map(WorkloadIdentity.model_validate, bodies)):
        raise BadRequestError(collision)
