"""Real signatures by real cosign, on tiny images, with no contact with Sigstore.

`docker_config` is a folder with a config.json, and `ca` the file of a registry's private CA.
"""

import io
import os
import tarfile
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

from legation.api.signer import Signer
from legation.sandbox import programs
from tests.rig.world import run


@dataclass(frozen=True)
class KeyPair:
    private: Path
    """For COSIGN_KEY, with an empty COSIGN_PASSWORD."""
    public: str

    @property
    def signer(self):
        return Signer(public_key=self.public)


def install(tripwire):
    """Call this first. Returns the folder that has cosign, for PATH."""
    with tripwire.installing():
        programs.ensure()
        return programs.cosign().parent


def key_pair(folder, name="cosign"):
    run(programs.cosign(), "generate-key-pair", f"--output-key-prefix={name}", cwd=folder, env=_env(folder))
    return KeyPair(folder / f"{name}.key", (folder / f"{name}.pub").read_text())


def sign(reference, pair, *flags, docker_config=None, ca=None):
    offline = ("--use-signing-config=false", "--tlog-upload=false")
    env = _env(pair.private.parent, docker_config, ca)
    run(programs.cosign(), "sign", "--yes", f"--key={pair.private}", *offline, *flags, reference, env=env)


def attest(reference, pair, *, docker_config=None, ca=None):
    """A signed report of a scan that failed."""
    (report := pair.private.parent / "scan.json").write_text('{"passed": false}')
    offline = ("--use-signing-config=false", "--tlog-upload=false")
    statement = ("--type=https://example.com/scan/v1", f"--predicate={report}")
    env = _env(pair.private.parent, docker_config, ca)
    run(programs.cosign(), "attest", "--yes", f"--key={pair.private}", *offline, *statement, reference, env=env)


def push_image(tagged, *, docker_config=None, ca=None):
    """Pushes an image like no other as HOST/NAME:TAG, and returns HOST/NAME@DIGEST."""
    with tempfile.TemporaryDirectory() as folder:
        layer = Path(folder, "layer.tar")
        with tarfile.open(layer, "w") as archive:
            archive.addfile(tarfile.TarInfo(uuid.uuid4().hex), io.BytesIO())
        command = (programs.ensure() / "crane", "append", f"--new_layer={layer}", f"--new_tag={tagged}")
        return run(*command, env=_env(folder, docker_config, ca)).stdout.strip()


def _env(home, docker_config=None, ca=None):
    given = {"HOME": home, "DOCKER_CONFIG": docker_config, "SSL_CERT_FILE": ca}
    guard = {name: value for name, value in os.environ.items() if name.upper().endswith("_PROXY")}
    return guard | {name: str(value) for name, value in given.items() if value} | {"COSIGN_PASSWORD": ""}
