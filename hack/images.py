"""`make images push`: builds and pushes every image and chart, and prints the values that use them.

CONTAINER_TOOL (docker or podman, with any flags), PLATFORMS, BASE_IMAGE, PAYLOAD_IMAGE, BUILD_FLAGS, PUSH_FLAGS and
PLAIN_HTTP come from the environment. COSIGN_KEY=FILE signs the images with that key, offline, and COSIGN_KEYLESS=1 by
Sigstore.
"""

import argparse
import asyncio
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml

from hack import platforms
from legation import __version__
from legation.errors import Failure
from legation.oci import publishing
from legation.oci.access import Access, check_path
from legation.oci.client import RegistryClient
from legation.oci.saved_logins import saved_login
from legation.sandbox import programs

ROOT = Path(__file__).parent.parent
IMAGES = ("legation-runner", "legation-kubernetes", "legation")


def _run(*command: str | Path, hint: str = "") -> None:
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode != 0:
        sys.exit(f"This failed: {shlex.join(map(str, command))}\n{hint}".strip())


def _tool() -> list[str]:
    return shlex.split(os.environ.get("CONTAINER_TOOL") or ("docker" if shutil.which("docker") else "podman"))


def _flags(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, ""))


def _platforms(registry: str) -> list[str]:
    """An empty list means the engine's own. Images that are not for a registry are for this machine."""
    if asked := os.environ.get("PLATFORMS"):
        return platforms.parse(asked)
    own_base = os.environ.get("BASE_IMAGE") or os.environ.get("PAYLOAD_IMAGE")
    return list(platforms.ALL) if registry and not own_base and platforms.can_emulate() else []


def _tags(wanted: list[str]) -> dict[str | None, str]:
    """With several platforms, each image has a tag of its own, and the version's tag is their index."""
    if len(wanted) < 2:
        return {next(iter(wanted), None): __version__}
    return {platform: f"{__version__}-{platform.partition('/')[2]}" for platform in wanted}


def build(registry: str) -> None:
    bases = [f"--build-arg={name}={given}" for name in ("BASE_IMAGE", "PAYLOAD_IMAGE") if (given := os.getenv(name))]
    if not (wanted := _platforms(registry)):
        print("Building for this machine's architecture only. PLATFORMS chooses others.", file=sys.stderr)
    for platform, tag in _tags(wanted).items():
        flags = [*([f"--platform={platform}"] if platform else []), *bases, *_flags("BUILD_FLAGS")]
        for name in IMAGES:
            image = f"{registry}/{name}:{tag}".lstrip("/")
            _run(*_tool(), "build", f"--target={name}", f"--tag={image}", *flags, ROOT, hint=platforms.hint(platform))


def _push_image(repository: str, tag: str, folder: Path, *, plain: bool) -> str:
    """Its digest."""
    image, pushing = f"{repository}:{tag}", [*_tool(), "push", *_flags("PUSH_FLAGS")]
    if "podman" in Path(_tool()[0]).name:
        _run(*pushing, f"--tls-verify={not plain}".lower(), f"--digestfile={folder}/digest", image)
        return (folder / "digest").read_text()
    _run(*pushing, image)
    known: list[str] = json.loads(programs.run([*_tool(), "inspect", "--format={{json .RepoDigests}}", image]))
    return next(entry for entry in known if entry.startswith(f"{repository}@")).partition("@")[2]


def _sign(images: list[str], key: str | None, folder: Path, *, plain: bool) -> str | None:
    """The public key, if it is with a key."""
    cosign, flags = programs.cosign(), ["--yes", *["--allow-http-registry"] * plain]
    if not key:
        _run(cosign, "sign", *flags, *images)
        return None
    for kind in ("signing-config", "trusted-root"):  # empty ones, or cosign would ask Sigstore
        _run(cosign, kind, "create", f"--out={folder / kind}")
        flags.append(f"--{kind}={folder / kind}")
    _run(cosign, "sign", f"--key={key}", *flags, *images)
    _run(cosign, "public-key", f"--key={key}", f"--outfile={folder / 'public'}")
    return (folder / "public").read_text()


async def _push_index(access: Access, repository: str, digests: dict[str, str]) -> str:
    async with RegistryClient(access, patience=publishing.PATIENCE) as client:
        return await platforms.push_index(client, repository, __version__, digests)


async def _push_charts(access: Access, path: str) -> None:
    async with RegistryClient(access, patience=publishing.PATIENCE) as client:
        for chart in sorted((ROOT / "charts").iterdir()):
            outcome, version = await publishing.publish(client, f"{path}charts/{chart.name}", chart)
            print(f"{outcome} oci://{access.host}/{path}charts/{chart.name}:{version}", file=sys.stderr)


def push(registry: str) -> None:
    key, keyless = os.environ.get("COSIGN_KEY"), bool(os.environ.get("COSIGN_KEYLESS"))
    if key and keyless:
        sys.exit("Give COSIGN_KEY or COSIGN_KEYLESS, and not both.")
    plain, wanted = bool(os.environ.get("PLAIN_HTTP")), _platforms(registry)
    host, _, path = f"{registry}/".partition("/")
    check_path(host, f"{path}charts/legation")
    access, digests = Access(host, plain, saved_login(host)), {}
    with tempfile.TemporaryDirectory() as folder:
        for name in IMAGES:
            tags = _tags(wanted).values()
            pushed = [_push_image(f"{registry}/{name}", tag, Path(folder), plain=plain) for tag in tags]
            if len(pushed) > 1:
                pushed = [asyncio.run(_push_index(access, path + name, dict(zip(wanted, pushed, strict=True))))]
            (digests[name],) = pushed
        images = {name: f"{registry}/{name}@{digest}" for name, digest in digests.items()}
        hosts: dict[str, Any] = {"images": {part: images[f"legation-{part}"] for part in ("runner", "kubernetes")}}
        if (key or keyless) and (public := _sign(list(images.values()), key, Path(folder), plain=plain)):
            hosts["signer"] = {"publicKey": public}
    asyncio.run(_push_charts(access, path))
    print(f"# Values for oci://{registry}/charts/legation, version {__version__}.")
    print("# The charts legation-agent and legation-spire take `image` alone.")
    print(f"# For the agent: legation publish --registry {registry} --image {images['legation']}")
    values = {"image": {"repository": f"{registry}/legation", "digest": digests["legation"]}, "hosts": hosts}
    print(yaml.safe_dump(values, sort_keys=False, width=1000), end="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["build", "push"])
    parser.add_argument("--registry", default="")
    options = parser.parse_args()
    registry = options.registry.rstrip("/")
    if options.action == "push" and not registry:
        sys.exit("Say where to: make images push REGISTRY=registry.example.com/team")
    try:
        (build if options.action == "build" else push)(registry)
    except Failure as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
