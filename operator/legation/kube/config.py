"""Finds, merges and checks kubeconfigs by kubectl's rules, for the cluster, user and namespace that they select."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from legation import clientconfig, pki
from legation.clientconfig import Cluster, Config, Context, User
from legation.errors import Failure

POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
PLUGIN_V1, PLUGIN_V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"

_CREDENTIALS = {
    "token",
    "tokenFile",
    "client-certificate",
    "client-certificate-data",
    "username",
    "exec",
    "auth-provider",
}
_IMPERSONATION = ("as_user", "as_uid", "as_groups", "as_user_extra")
_REMOVED_PROVIDERS = {"gcp": "gke-gcloud-auth-plugin", "azure": "kubelogin"}

Part = TypeVar("Part", Cluster, User)


@dataclass(frozen=True)
class Impersonation:
    """`--as`, `--as-group` and `--as-uid`. Each replaces only its own field of the kubeconfig's user."""

    user: str = ""
    groups: tuple[str, ...] = ()
    uid: str = ""

    def over(self, user: User) -> User:
        given = {"as_user": self.user, "as_groups": self.groups, "as_uid": self.uid}
        return user.model_copy(update={name: value for name, value in given.items() if value})


NO_IMPERSONATION = Impersonation()


@dataclass(frozen=True)
class ClientConfig:
    """Paths are absolute, and the CA has been read into `cluster.certificate_authority_data`."""

    cluster: Cluster
    user: User
    context: Context
    user_file: Path | None = None
    """Where the user is defined."""
    flags: tuple[str, ...] = ()
    """What makes kubectl select the same."""

    @property
    def authorities(self) -> str:
        """As PEM. Like Go, this passes over a certificate that is damaged."""
        blocks = re.split(rb"(?=-----BEGIN )", self.cluster.certificate_authority_data)
        return "".join(map(pki.bundle_in, blocks))


def from_files(path: Path | None, context: str | None, impersonation: Impersonation = NO_IMPERSONATION) -> ClientConfig:
    """`path` if there is one, or else the files in KUBECONFIG, or ~/.kube/config, or the pod's ServiceAccount."""
    given = {"kubeconfig": path, "context": context, "as": impersonation.user, "as-uid": impersonation.uid}
    flags = [f"--{name}={value}" for name, value in given.items() if value]
    flags += [f"--as-group={group}" for group in impersonation.groups]
    return replace(_from_files(path, context, impersonation), flags=tuple(flags))


def _read(path: Path | None) -> tuple[str, list[tuple[Path, Config]]]:
    location = str(path or os.environ.get("KUBECONFIG") or Path.home() / ".kube/config")
    files = [path] if path else [Path(name) for name in dict.fromkeys(location.split(os.pathsep)) if name]
    found = []
    for file in files:
        with _using(f"the kubeconfig {file}"):
            if file.exists():
                found.append((file.absolute(), clientconfig.parse(file.read_bytes())))
    return location, found


def _from_files(path: Path | None, context: str | None, impersonation: Impersonation) -> ClientConfig:
    location, found = _read(path)
    chosen = context or next((config.current_context for _, config in found if config.current_context), "")
    if not chosen and (found or not path) and _is_in_pod():
        return in_cluster(POD_ACCOUNT, impersonation, _pod_namespace())
    with _using(f"the kubeconfig {location}"):
        if not found:
            raise ValueError("there is no such file")
        return _select(found, chosen, impersonation, _pod_namespace() if _is_in_pod() else "")


def from_bytes(content: bytes, file: Path | None = None) -> ClientConfig:
    """`file` is where `content` came from, and what its relative paths start at."""
    with _using("the kubeconfig"):
        config = clientconfig.parse(content)
        return _select([(file and file.absolute(), config)], config.current_context, NO_IMPERSONATION, "")


def in_cluster(directory: Path, impersonation: Impersonation = NO_IMPERSONATION, namespace: str = "") -> ClientConfig:
    with _using("the ServiceAccount"):
        user = User.model_validate({"tokenFile": str(directory / "token")})
        return _checked(
            _own_cluster(directory / "ca.crt"), impersonation.over(user), Context(namespace=namespace), None
        )


def in_cluster_as(token: str, ca: Path) -> ClientConfig:
    """The pod's cluster, with somebody else's token."""
    with _using("the pod's cluster"):
        return _checked(_own_cluster(ca), User(token=token), Context(), None)


def _own_cluster(ca: Path) -> Cluster:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}", "") for part in ("HOST", "PORT"))
    if not host or not port:
        raise ValueError("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set, as they are in a pod")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Cluster.model_validate({"server": server, "certificate-authority": str(ca)})


def context_names(path: Path | None) -> list[str]:
    """Those of the same files as `from_files` reads."""
    return list(dict.fromkeys(named.name for _, config in _read(path)[1] for named in config.contexts))


def _is_in_pod() -> bool:
    named = all(os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    return named and os.access(POD_ACCOUNT / "token", os.F_OK)


def _pod_namespace() -> str:
    file = POD_ACCOUNT / "namespace"
    return os.environ.get("POD_NAMESPACE") or (file.read_text().strip() if os.access(file, os.R_OK) else "")


def _select(
    found: Sequence[tuple[Path | None, Config]], name: str, impersonation: Impersonation, default_namespace: str
) -> ClientConfig:
    """The first file that has a name gives the whole entry. Entries of one name are never combined."""
    if not name:
        raise ValueError("it has no current-context; choose one with `kubectl config use-context`")
    if (context := next(filter(None, (config.context(name) for _, config in found)), None)) is None:
        raise ValueError(f"it has no context {name!r}; see `kubectl config get-contexts`")
    clusters = (_anchored(one, file) for file, config in found if (one := config.cluster(context.cluster)))
    if (cluster := next(clusters, None)) is None:
        raise ValueError(f"it has no cluster {context.cluster!r}, which the context {name!r} names")
    users = ((_anchored(who, file), file) for file, config in found if (who := config.user(context.user)))
    user, user_file = next(users, (User(), None))
    context = context.model_copy(update={"namespace": context.namespace or default_namespace})
    return _checked(cluster, impersonation.over(user), context, user_file)


def _anchored(part: Part, file: Path | None) -> Part:
    """A relative path starts at the folder of the file that has it. A command with no slash is looked for on PATH."""

    def whole(path: str) -> str:
        return os.path.normpath((file.parent if file else Path.cwd()) / path)

    paths = ("certificate_authority", "client_certificate", "client_key", "token_file")
    update: dict[str, object] = {name: whole(path) for name in paths if (path := getattr(part, name, ""))}
    if isinstance(part, User) and part.exec and os.sep in part.exec.command:
        update["exec"] = part.exec.model_copy(update={"command": whole(part.exec.command)})
    return part.model_copy(update=update)


def _checked(cluster: Cluster, user: User, context: Context, user_file: Path | None) -> ClientConfig:
    _check_cluster(cluster)
    _check_user(user)
    address = urlsplit(cluster.server if "://" in cluster.server else f"http://{cluster.server}")
    if address.scheme not in ("http", "https") or not address.hostname:
        raise ValueError("its cluster's server is not an https:// or http:// address")
    if address.scheme == "http":  # kubectl sends no credential in the clear
        user = User.model_construct(**{name: getattr(user, name) for name in _IMPERSONATION})
    elif _CREDENTIALS.isdisjoint(user.fields_in_use()):
        raise ValueError(f"it has no credential for the user {context.user!r}; log in to the cluster again")
    if address.username is not None:  # Go puts this before any other credential
        basic = {"username": unquote(address.username), "password": unquote(address.password or "")}
        user = user.model_copy(update=basic | {"token": "", "token_file": ""})
    server = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path.rstrip('/')}"
    ca = Path(file).read_bytes() if (file := cluster.certificate_authority) else cluster.certificate_authority_data
    if address.scheme == "http":
        cluster = Cluster.model_construct(proxy_url=cluster.proxy_url, disable_compression=cluster.disable_compression)
        ca = b""
    elif ca and cluster.insecure_skip_tls_verify:
        raise ValueError("its cluster has both a CA and insecure-skip-tls-verify; remove one")
    cluster = cluster.model_copy(update={"server": server, "certificate_authority_data": ca})
    config = ClientConfig(cluster, user, context, user_file)
    if address.scheme == "https" and (ca or file) and not config.authorities:
        raise ValueError("its cluster's CA holds no PEM certificate")
    return config


def _check_cluster(cluster: Cluster) -> None:
    _not_both(cluster, "certificate-authority", "certificate-authority-data")
    if cluster.proxy_url and not re.match("(https?|socks5)://.", cluster.proxy_url, re.IGNORECASE):
        raise ValueError("its proxy-url must begin with http://, https:// or socks5://")
    for field, url in (("server", cluster.server), ("proxy-url", cluster.proxy_url)):
        try:
            _ = urlsplit(url if "://" in url else f"//{url}").port
        except ValueError:  # its message could quote a password
            raise ValueError(f"its cluster's {field} is not a valid address") from None


def _check_user(user: User) -> None:
    for pair in (("token", "username"), ("token", "password"), ("tokenFile", "username"), ("exec", "auth-provider")):
        _not_both(user, *pair)
    if user.client_certificate or user.client_certificate_data:
        _not_both(user, "client-certificate", "client-certificate-data")
        _not_both(user, "client-key", "client-key-data")
        if not user.client_key and not user.client_key_data:
            raise ValueError("its user has a client certificate, and neither client-key nor client-key-data")
    if not user.as_user and (user.as_uid or user.as_groups or user.as_user_extra):
        raise ValueError("impersonating a group, a UID or extras needs a user too; give --as, or the field `as`")
    if plugin := user.exec:
        if not plugin.command or not all(variable.name for variable in plugin.env):
            raise ValueError("its user's exec needs a command, and a name for each item of env")
        if plugin.api_version not in (PLUGIN_V1, PLUGIN_V1BETA1):
            raise ValueError(f"its user's exec.apiVersion must be {PLUGIN_V1} or {PLUGIN_V1BETA1}")
        mode = plugin.interactive_mode or ("IfAvailable" if plugin.api_version == PLUGIN_V1BETA1 else "")
        if mode not in ("Never", "IfAvailable", "Always"):
            raise ValueError("its user's exec.interactiveMode must be Never, IfAvailable or Always")
    if provider := user.auth_provider:
        if provider.name != "oidc":
            successor = _REMOVED_PROVIDERS.get(provider.name, "an exec plugin")
            raise ValueError(f"kubectl has no auth-provider {provider.name!r}; use {successor}")
        if not provider.config.get("idp-issuer-url") or not provider.config.get("client-id"):
            raise ValueError("its user's auth-provider needs idp-issuer-url and client-id")


def _not_both(part: Cluster | User, one: str, other: str) -> None:
    if {one, other} <= {*part.fields_in_use()}:
        raise ValueError(f"it has both {one} and {other}; remove one")


@contextmanager
def _using(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f"cannot use {what}: cannot read {error.filename}: {error.strerror}") from None
    except ValueError as error:
        raise Failure(f"cannot use {what}: {error}") from None
