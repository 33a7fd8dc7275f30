"""The Secrets that a run names: who may name them, and what they must hold."""

import keyword
import re
from collections.abc import Iterator

from legation.admission.refusals import need_secret
from legation.api import names
from legation.api.base import LocalRef
from legation.api.run import AgentRun, RunTemplate
from legation.errors import Stalled, Waiting
from legation.hub.author import Author
from legation.kube import resources, secrets
from legation.kube.client import Client
from legation.reasons import Reason

_MAX_SIZE = 256 * 1024


def _named(spec: RunTemplate) -> Iterator[tuple[str, LocalRef | None]]:
    plays, section = spec.plays, "ansible" if spec.ansible else "kubernetes"
    yield "ansible.credentialsSecretRef", spec.ansible.credentials_secret_ref if spec.ansible else None
    yield f"{section}.git.secretRef", plays.git.secret_ref if plays.git else None
    yield f"{section}.vaultSecretRef", plays.vault_secret_ref
    yield from ((f"{section}.varsFromSecrets", ref) for ref in plays.vars_from_secrets)


async def check_access(author: Author, namespace: str, spec: RunTemplate, prefix: str) -> None:
    for field, ref in _named(spec):
        await need_secret(author, prefix + field, namespace, ref)


async def read(client: Client, run: AgentRun, name: str) -> dict[str, bytes]:
    if (secret := await client.get(resources.SECRETS, (run.key[0], name))) is None:
        raise Waiting(Reason.SECRET_NOT_FOUND, f"Secret {name} does not exist yet")
    return secrets.decode(secret)


def as_text(name: str, data: dict[str, bytes]) -> dict[str, str]:
    if sum(map(len, data.values())) > _MAX_SIZE:
        raise Stalled(Reason.SECRET_INVALID, f"Secret {name} is over {_MAX_SIZE // 1024} KiB")
    try:
        return {key: _without_line_ending(value.decode("utf-8-sig")) for key, value in data.items()}
    except UnicodeDecodeError:
        raise Stalled(Reason.SECRET_INVALID, f"Secret {name} has a value that is not UTF-8 text") from None


def _without_line_ending(value: str) -> str:
    """`--from-file` and `echo | base64` leave one, which is never part of a single line. A file keeps its own."""
    return value if "\n" in (line := value.rstrip("\r\n")) else line


async def vault_passwords(client: Client, run: AgentRun) -> dict[str, str]:
    if (ref := run.spec.plays.vault_secret_ref) is None:
        return {}
    found = as_text(ref.name, await read(client, run, ref.name))
    if not found or not all(map(str.strip, found.values())):
        raise Stalled(Reason.SECRET_INVALID, f"Secret {ref.name} needs a key for each vault ID, with its password")
    return found


async def variables(client: Client, run: AgentRun) -> dict[str, str]:
    """A later Secret wins."""
    merged: dict[str, str] = {}
    for ref in run.spec.plays.vars_from_secrets:
        found = as_text(ref.name, await read(client, run, ref.name))
        if wrong := [
            key for key in found if not re.fullmatch(r"(?!__ansible_)[a-zA-Z_]\w*", key) or keyword.iskeyword(key)
        ]:
            remedy = "a variable's name has only letters, digits and underscores, and is no reserved word"
            raise Stalled(Reason.SECRET_INVALID, f"Secret {ref.name} has the key {min(wrong)}, but {remedy}")
        merged |= found
    if sum(map(len, merged.values())) > _MAX_SIZE:
        raise Stalled(Reason.SECRET_INVALID, f"The values of varsFromSecrets are over {_MAX_SIZE // 1024} KiB in all")
    return merged


def digest(run: AgentRun, variables: dict[str, str]) -> str:
    return names.digest(run.id, repr(sorted(variables.items())), length=32)
