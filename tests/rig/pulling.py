"""What somebody with a pull login can read."""

import base64
import contextlib
import io
import re
import tarfile
from urllib.parse import unquote

import requests

_TOKEN = re.compile(rb"eyJ[\w-]+\.eyJ[\w-]+\.[\w-]+")
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{40,}={0,2}")


def tokens_in(content):
    """However many layers of base64 they are under."""
    found = {token.decode() for token in _TOKEN.findall(content)}
    for run in _BASE64.findall(content):
        with contextlib.suppress(ValueError):
            found |= tokens_in(base64.b64decode(run))
    return found


def ever_pushed(gate, world):
    """All that went into the registry through this Gate, with each chart unpacked, even if it was deleted since."""
    sent = bytes(gate.sent)
    uploads = re.findall(rb"(?:PUT|POST) /v2/(\S+)/blobs/uploads/\S*digest=([\w%:]+)", sent)
    assert uploads, "nothing was pushed"
    parts = [sent]
    with requests.Session() as session:
        session.trust_env = False
        for path, digest in uploads:
            url = f"http://{world.registry}/v2/{path.decode()}/blobs/{unquote(digest.decode())}"
            (answer := session.get(url, timeout=10)).raise_for_status()
            if answer.content.startswith(b"\x1f\x8b"):
                with tarfile.open(fileobj=io.BytesIO(answer.content)) as chart:
                    parts += [chart.extractfile(member).read() for member in chart if member.isfile()]
    return b"\n".join(parts)
