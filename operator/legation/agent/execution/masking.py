"""Hides known secrets in a stream of output, wherever its reads happen to end."""

import base64
import codecs
import json
from collections.abc import Iterator
from urllib.parse import quote

from legation.protocol.work import Credentials

MASK = "********"
_TELLING = 8
"""A fragment of a secret that is shorter says little, and would turn up by chance."""


def spellings(credentials: Credentials) -> frozenset[str]:
    key, named = credentials.private_key, (*credentials.vault_passwords.values(), *credentials.variables.values())
    lines = _lines(key)
    parts = (*lines, *(line for secret in named for line in _lines(secret)))  # a diff puts a mark before each line
    secrets = {line for line in parts if len(line) >= _TELLING and not line.startswith("-----")}
    for secret in (
        credentials.password,
        credentials.become_password,
        credentials.token,
        credentials.cloud_token,
        *named,
    ):
        secrets |= {secret, secret.strip()}
    found = {spelling for secret in secrets if secret for spelling in (*_escaped(secret), *_encoded(secret))}
    if key:
        found |= {*_encoded(key), *_encoded("\n".join(lines).strip() + "\n")}
    return frozenset(found)


def _lines(text: str) -> list[str]:
    return [line.strip("\ufeff \t") for line in text.splitlines()]


def _escaped(secret: str) -> Iterator[str]:
    yield quote(secret.encode(errors="replace"))
    yield quote(secret.encode(errors="replace"), safe="")
    for quoted in {
        secret,
        secret.replace("'", "'\"'\"'"),
        secret.replace("'", "''"),
    }:  # for a shell, and for PowerShell
        yield from (quoted, repr(quoted)[1:-1])
        for ascii_only in (True, False):
            yield (once := json.dumps(quoted, ensure_ascii=ascii_only)[1:-1])
            yield json.dumps(once, ensure_ascii=ascii_only)[1:-1]


def _encoded(secret: str) -> Iterator[str]:
    data = secret.encode(errors="replace")
    yield base64.b64encode(data).decode()
    for before in range(3):  # within something longer: the characters that depend on the secret alone
        core = base64.b64encode(bytes(before) + data).decode()[(before * 4 + 2) // 3 : (before + len(data)) * 4 // 3]
        if len(core) >= _TELLING:
            yield core


class Masker:
    """Holds back only what may be the start of a secret, so its memory does not grow with a line."""

    def __init__(self, secrets: frozenset[str]) -> None:
        self._secrets = secrets
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._hidden = 0  # how much of what is held lies under a mask that was already given out

    def feed(self, data: bytes) -> str:
        text = self._held + self._decoder.decode(data)
        return self._release(text, min((_undecided(text, secret) for secret in self._secrets), default=len(text)))

    def finish(self) -> str:
        if len(self._held) >= _TELLING:  # the output was cut in the middle of a secret
            return "" if self._hidden else MASK
        text = self._held + self._decoder.decode(b"", final=True)
        return self._release(text, len(text))

    def whole(self, text: str) -> str:
        return Masker(self._secrets)._release(text, len(text))

    def _release(self, text: str, end: int) -> str:
        parts, position = [], self._hidden
        for start, stop in sorted(span for secret in self._secrets for span in _spans(text, secret, end)):
            if start >= position:
                parts += [text[position:start], MASK]
            position = max(position, stop)
        self._held, self._hidden = text[end:], max(0, position - end)
        return "".join([*parts, text[position:end]])


def _spans(text: str, secret: str, end: int) -> Iterator[tuple[int, int]]:
    start = -1
    while 0 <= (start := text.find(secret, start + 1)) < end:
        yield start, start + len(secret)


def _undecided(text: str, secret: str) -> int:
    """From where on the text could still become the secret."""
    start = max(0, len(text) - len(secret) + 1) - 1
    while (start := text.find(secret[0], start + 1)) >= 0:
        if secret.startswith(text[start:]):
            return start
    return len(text)
