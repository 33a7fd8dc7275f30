"""The logins that Docker, Podman and Helm have saved on a person's machine.

This runs the credential helpers that their files name, so it is for the command line only, and never for a Secret.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from legation.errors import Failure
from legation.oci.access import Login, is_docker_hub, login_from_docker_config, same_host

_DOCKER_HUB = "https://index.docker.io/v1/"
_NOT_FOUND = "credentials not found in native keychain"
_IDENTITY_TOKEN = "<token>"
_HELPER_SECONDS = 120  # it may ask for a passphrase


def saved_login(host: str) -> Login | None:
    for file in _files():
        try:
            if os.access(file, os.R_OK) and file.is_file() and (login := _login_in(file.read_bytes(), host)):
                return login
        except ValueError as error:
            raise Failure(f"cannot use {file}: {error}") from None
    return None


def _files() -> Iterator[Path]:
    env, home = os.environ, Path.home()
    settings = Path(env.get("XDG_CONFIG_HOME") or home / ".config")
    yield Path(env.get("DOCKER_CONFIG") or home / ".docker") / "config.json"
    if named := env.get("REGISTRY_AUTH_FILE"):
        yield Path(named)
    else:
        runtime = env.get("XDG_RUNTIME_DIR")
        yield Path(f"{runtime}/containers/auth.json" if runtime else f"/run/containers/{os.getuid()}/auth.json")
        yield settings / "containers/auth.json"
    helm = home / "Library/Preferences" if sys.platform == "darwin" and "XDG_CONFIG_HOME" not in env else settings
    yield Path(
        env.get("HELM_REGISTRY_CONFIG") or Path(env.get("HELM_CONFIG_HOME") or helm / "helm", "registry/config.json")
    )


def _login_in(content: bytes, host: str) -> Login | None:
    """As in Docker, a host's own helper comes before `credsStore`, and both before `auths`."""
    if not content.strip():
        return None
    inline, config = login_from_docker_config(content, host), json.loads(content)
    if not isinstance(helpers := config.get("credHelpers") or {}, dict):
        raise ValueError("its credHelpers is not an object")
    helper = next((name for address, name in helpers.items() if same_host(address, host)), config.get("credsStore"))
    if helper and not (isinstance(helper, str) and re.fullmatch(r"[-\w.]+", helper)):
        raise ValueError("a credential helper must be named by what follows docker-credential-, with no path")
    return (helper and _ask(f"docker-credential-{helper}", host)) or inline


def _ask(program: str, host: str) -> Login | None:
    """A helper that does not work is reported and passed over, since the registry may need no login."""
    address = _DOCKER_HUB if is_docker_hub(host) else host
    try:
        done = subprocess.run(
            [program, "get"], input=address, stdout=subprocess.PIPE, text=True, timeout=_HELPER_SECONDS, check=False
        )
        if done.returncode == 0:
            found = {name.lower(): value for name, value in json.loads(done.stdout).items()}
            username, secret = str(found.get("username") or ""), str(found["secret"] or "")
            if username == _IDENTITY_TOKEN:
                return Login("", "", secret)
            return Login(username, secret) if secret else None
        if _NOT_FOUND in done.stdout:
            return None
        trouble = f"failed with exit code {done.returncode}"
    except FileNotFoundError:
        trouble = "is not on PATH"
    except (OSError, subprocess.TimeoutExpired):
        trouble = "did not run to its end"
    except (ValueError, KeyError, AttributeError):  # its output is never quoted, as it may hold the secret
        trouble = "did not answer with a login"
    print(f"Warning: the credential helper {program} {trouble}, so its login for {host} is not used.", file=sys.stderr)
    return None
