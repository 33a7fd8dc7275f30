"""The `oidc` auth-provider, the only one that kubectl still has."""

import base64
import os
import tempfile
from pathlib import Path
from time import time
from typing import Any
from urllib.parse import quote_plus

import aiohttp
import jwt
import yaml

from legation import clientconfig, net, pki, tls
from legation.errors import Failure
from legation.kube.config import ClientConfig

_EARLY_SECONDS = 10
_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=10)

Settings = dict[str, str]


class Provider:
    """An issuer may accept a refresh token only once. So, like kubectl, this saves new tokens in the kubeconfig."""

    def __init__(self, config: ClientConfig) -> None:
        self._file = config.user_file if config.user_file and config.user_file.is_file() else None
        self._user = config.context.user
        self._settings = _settings_of(config.user)

    async def id_token(self) -> tuple[str, float]:
        """The token, and until when it can be used."""
        if _usable_until(self._settings) <= time():
            self._settings = self._saved() or self._settings  # kubectl may have renewed it since we read the file
        if _usable_until(self._settings) <= time():
            self._settings |= (tokens := await _refresh(self._settings))
            if self._file:
                _save(self._file.resolve(), self._user, tokens)
        return self._settings["id-token"], _usable_until(self._settings)

    def _saved(self) -> Settings:
        try:
            user = clientconfig.parse(self._file.read_bytes()).user(self._user) if self._file else None
        except (OSError, ValueError):
            return {}
        saved = _settings_of(user) if user else {}
        is_same = all(saved.get(name) == self._settings[name] for name in ("idp-issuer-url", "client-id"))
        return saved if is_same else {}


def _settings_of(user: clientconfig.User) -> Settings:
    return {name: value for name, value in user.auth_provider.config.items() if value} if user.auth_provider else {}


def _usable_until(settings: Settings) -> float:
    if "id-token" not in settings:
        return 0
    try:
        claims = jwt.decode(settings["id-token"], options={"verify_signature": False})
        return float(claims.get("exp", 0)) - _EARLY_SECONDS
    except (jwt.InvalidTokenError, TypeError, ValueError):
        raise Failure("the auth-provider's id-token is not a JWT; log in to the cluster again") from None


async def _refresh(settings: Settings) -> Settings:
    if "refresh-token" not in settings:
        raise Failure("the auth-provider has no valid id-token and no refresh-token; log in to the cluster again")
    issuer = settings["idp-issuer-url"].rstrip("/")
    client, secret = settings["client-id"], settings.get("client-secret", "")
    grant = {"grant_type": "refresh_token", "refresh_token": settings["refresh-token"]}
    basic = {
        "Authorization": "Basic " + base64.b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode()).decode()
    }
    in_form = {"client_id": client} | ({"client_secret": secret} if secret else {})
    try:
        connector = aiohttp.TCPConnector(ssl=tls.client_context(_authorities(settings)))
        async with aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT) as session:

            async def ask(method: str, url: str, **options: Any) -> Any:
                async with session.request(method, url, proxy=net.proxy_for(url), **options) as answer:
                    return await answer.json(content_type=None) if answer.ok else None

            endpoint = (await ask("GET", f"{issuer}/.well-known/openid-configuration"))["token_endpoint"]
            # Issuers differ in where they want the client's secret, and Go tries both in this order.
            tokens = await ask("POST", endpoint, data=grant, headers=basic)
            tokens = tokens or await ask("POST", endpoint, data=grant | in_form)
        return {"id-token": tokens["id_token"], "refresh-token": tokens.get("refresh_token") or grant["refresh_token"]}
    except (aiohttp.ClientError, OSError) as error:
        raise Failure(f"cannot renew the id-token at {issuer}: {str(error) or 'timed out'}") from None
    except (KeyError, TypeError, ValueError):
        raise Failure(f"{issuer} gave no id-token for the refresh-token; log in to the cluster again") from None


def _authorities(settings: Settings) -> str | None:
    data, file = settings.get("idp-certificate-authority-data"), settings.get("idp-certificate-authority")
    if not data and not file:
        return None
    if not (found := pki.bundle_in(base64.b64decode(data) if data else Path(file or "").read_bytes())):
        raise Failure("the auth-provider's idp-certificate-authority holds no PEM certificate")
    return found


def _save(file: Path, user: str, tokens: Settings) -> None:
    """Under kubectl's own lock file, and by a rename, so that a crash leaves the kubeconfig whole."""
    lock = file.with_name(f"{file.name}.lock")
    try:
        lock.touch(mode=0, exist_ok=False)
        try:
            config = clientconfig.document(file.read_bytes())
            entry = {entry.get("name"): entry for entry in config["users"]}[user]
            entry["user"]["auth-provider"]["config"] |= tokens
            with tempfile.NamedTemporaryFile(dir=file.parent, prefix=f"{file.name}.", delete=False) as new:
                new.write(yaml.dump(config, Dumper=_Dumper, sort_keys=False).encode())
                new.flush()
                os.fsync(new.fileno())
            Path(new.name).chmod(file.stat().st_mode)
            Path(new.name).replace(file)
        finally:
            lock.unlink()
    except OSError as error:
        raise Failure(f"cannot save the renewed id-token in {file}: {error.filename}: {error.strerror}") from None
    except (KeyError, TypeError, ValueError):
        raise Failure(f"cannot save the renewed id-token: {file} no longer has the user {user!r}") from None


class _Dumper(yaml.SafeDumper):
    """Quotes words such as `1e3` and `y`, which are text to PyYAML and not to Go."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        is_plain = data[:1].isalpha() and len(data) > 1
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=None if is_plain else '"')


_Dumper.add_representer(str, _Dumper.represent_str)
