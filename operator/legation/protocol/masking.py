"""Takes whatever looks like a secret out of text that another program wrote."""

import re

from legation.api.spiffe import without_token
from legation.protocol.codes import CODE_PREFIX

_MASK = "[masked]"
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|\Z)", re.DOTALL)
_ENCODED = re.compile(
    rf"{CODE_PREFIX}[\w-]+|eyJ[\w.-]{{16,}}|ya29\.[\w.-]+|\b(AKIA|ASIA)[A-Z0-9]{{16}}|[A-Za-z0-9+/]{{60,}}=*"
)
_LABEL = re.compile(
    r"(?i)(?:password|passwd|secret\w{0,12}|token|auth|authorization)"
    r"""["']?[ \t]*[=:][ \t]*["']?(?:(?:basic|bearer) )?"""
)
_VALUE = re.compile(r"""[^\s"']+""")
_IN_URL = re.compile(r"(://[^\s/:@]{0,256}:)[^\s/@]{1,512}(?=@)")
_DIGEST = re.compile("[0-9a-f]{64}")


def masked(text: str) -> str:
    text = _PRIVATE_KEY.sub(_MASK, without_token(text))
    text = _ENCODED.sub(lambda found: found[0] if _DIGEST.fullmatch(found[0]) else _MASK, text)
    return _IN_URL.sub(rf"\1{_MASK}", _without_labelled(text))


def _without_labelled(text: str) -> str:
    """One value may end in the label of the next, as in `token= password: x`, so labels within it count too."""
    parts, position = [], 0
    for label in _LABEL.finditer(text):
        if label.end() >= position and (value := _VALUE.match(text, label.end())):
            parts += [text[position : label.end()], _MASK]
            position = value.end()
    return "".join(parts) + text[position:]
