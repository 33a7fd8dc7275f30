"""`legation publish`: puts the agent's chart in a registry."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from legation import image_names
from legation.cli.common import ManifestFormat, ManifestOutput, print_manifests, run
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.oci.access import Login

_CHART = "legation-agent"
_SPIRE_CHART = "legation-spire-agent"


def publish(
    registry: Annotated[
        str, typer.Option(envvar="REGISTRY", help="The host, with an optional path: HOST[:PORT][/PATH].")
    ],
    image: Annotated[
        str | None, typer.Option(help="The agent's image. Defaults to REGISTRY/legation, or SPIRE's own.")
    ] = None,
    image_pull_secret: Annotated[list[str] | None, typer.Option(help="A Secret in the agent's namespace.")] = None,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="The printed objects' namespace.")] = None,
    plain_http: Annotated[
        bool | None, typer.Option(help="Use HTTP. The default on loopback without --ca-file.")
    ] = None,
    ca_file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="The registry's private CA.")
    ] = None,
    username: Annotated[
        str | None, typer.Option(help="Log in as this user, with the password on standard input.")
    ] = None,
    spire_agent: Annotated[bool, typer.Option(help="Publish the SPIRE agent's chart instead.")] = False,
    output: ManifestOutput = ManifestFormat.YAML,
) -> None:
    """Push the agent's chart, and print its ComponentVersion, Release and Profile.

    Without --username, the login that Docker, Podman or Helm has saved is used, also through a credential helper.
    """
    from legation import bundled, net, pki
    from legation.api.registry import HOST, PATH
    from legation.oci import publishing
    from legation.oci.access import Access
    from legation.oci.client import RegistryClient

    base = registry.removeprefix("oci://").rstrip("/")
    if not re.fullmatch(rf"{HOST}(/{PATH})?", base):
        raise Failure(
            f"--registry is {registry!r}; write HOST[:PORT][/PATH], with no scheme and the path in lower case"
        )
    name = _SPIRE_CHART if spire_agent else _CHART
    host, _, repository = f"{base}/charts/{name}".partition("/")
    ca = pki.bundle_in(ca_file.read_bytes()) if ca_file else None
    if ca == "":
        raise Failure(f"--ca-file: {ca_file} holds no PEM certificate")
    if plain_http is None:
        plain_http = ca is None and net.is_loopback(re.sub(r":\d+$", "", host).strip("[]"))
    access = Access(host, plain_http, _login(host, username), ca)

    async def push() -> tuple[publishing.Outcome, str]:
        async with RegistryClient(access, patience=publishing.PATIENCE) as client:
            return await publishing.publish(client, repository, bundled.CHARTS / name)

    outcome, version = run(push())
    remarks = {"Kept": ", which is this chart already", "Replaced": ", which had other content"}
    typer.echo(f"{outcome} oci://{host}/{repository}:{version}{remarks.get(outcome, '')}", err=True)
    image = image or (None if spire_agent else f"{base}/legation")
    values: dict[str, Any] = {"image": _image_values(image)} if image else {}
    if image_pull_secret:
        values["imagePullSecrets"] = [{"name": secret} for secret in image_pull_secret]
    artifact = {"repository": f"{host}/{repository}", "tag": version, "insecure": plain_http}
    print_manifests(_objects(name, artifact, values, namespace), output)


def _login(host: str, username: str | None) -> "Login | None":
    from legation.oci.access import Login
    from legation.oci.saved_logins import saved_login

    if username:
        typed = typer.prompt("Password", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read()
        return Login(username, typed.rstrip("\r\n"))
    return saved_login(host)


def _image_values(image: str) -> dict[str, str]:
    return {key: value for key, value in image_names.split(image)._asdict().items() if value}


def _objects(
    chart: str, artifact: dict[str, Any], values: dict[str, Any], namespace: str | None
) -> list[dict[str, Any]]:
    from legation.api import keys

    def named(kind: str, name: str, spec: dict[str, Any], **metadata: Any) -> dict[str, Any]:
        placed = {"name": name, **({"namespace": namespace} if namespace else {}), **metadata}
        return {"apiVersion": keys.API_VERSION, "kind": kind, "metadata": placed, "spec": spec}

    version = f"{chart}-v{artifact['tag'].replace('.', '-')}"
    component = {
        "componentRef": {"name": chart},
        "tag": artifact["tag"],
        "resources": {"chart": artifact},
        "entrypoint": {"resourceName": "chart", "type": "helm"},
    }
    release = {
        "componentVersionRef": {"name": version},
        "targetNamespace": chart,
        "uniqueName": chart.removeprefix("legation-"),
        "values": values,
    }
    name, annotation, selector = "solar-agent", keys.TARGET_CREDENTIAL, {}
    if chart == _SPIRE_CHART:
        name, annotation, selector = "spire-agent", keys.SPIRE_AGENT, {"matchLabels": {"spire": "true"}}
    return [
        named("ComponentVersion", version, component),
        named("Release", name, release, annotations={annotation: "true"}),
        named("Profile", name, {"releaseRef": {"name": name}, "targetSelector": selector}),
    ]
