"""Logins, TLS and deletion, against the reference registry."""

import json
import shutil

import pytest

from legation import __version__, bundled
from tests.rig import hosted
from tests.rig.api import eventually
from tests.rig.registries import PASSWORD, USER, private_registry
from tests.rig.world import run


@pytest.mark.parametrize(("auth", "deletes"), [("basic", True), ("bearer", True), ("basic", False)])
def test_a_private_registry(world, tmp_path, auth, deletes):
    def tags(repository):
        stored = tmp_path / "blobs/docker/registry/v2/repositories" / repository.partition(f"{host}/")[2]
        return sorted(tag.name for tag in stored.glob("_manifests/tags/*"))

    with private_registry(tmp_path, auth, deletes=deletes) as (host, ca):
        world.with_agent(hostname=host, plainHTTP=False)
        world.target(delivered=True)
        world.api.wait("Target", "edge", "RegistryUntrusted")

        world.api.create("Secret", "ca", stringData={"ca.crt": ca.read_text()})
        world.api.create("Secret", "wrong", stringData={"username": USER, "password": "not-the-password"})
        world.api.patch(
            "Registry", "deploy", {"spec": {"caSecretRef": {"name": "ca"}, "solarSecretRef": {"name": "wrong"}}}
        )
        assert "not-the-password" not in world.api.wait("Target", "edge", "RegistryUnauthorized")["message"]
        world.api.wait("Registry", "deploy", "RegistryUnauthorized")

        if auth == "basic":
            world.api.create(
                "Secret",
                "push",
                type="kubernetes.io/basic-auth",
                stringData={"username": USER, "password": f"{PASSWORD}\n"},
            )
        else:
            login = (
                f"--docker-server=https://{host}/v2/",
                f"--docker-username={USER}",
                f"--docker-password={PASSWORD}",
            )
            world.kubectl("create", "secret", "docker-registry", "push", *login)
        world.api.patch("Registry", "deploy", {"spec": {"solarSecretRef": {"name": "push"}}})
        first = world.delivery("agent")
        token = world.rotate(2)
        second = world.delivery("agent", after=first)

        world.env["SSL_CERT_FILE"] = str(ca)
        run("crane", "auth", "login", host, f"--username={USER}", "--password-stdin", stdin=PASSWORD, env=world.env)
        flags = (f"--ca-file={ca}", f"--registry-config={world.env['DOCKER_CONFIG']}/config.json")
        assert world.delivered_token(second, "agent", *flags) == token
        wrapper = second["releases"][0]
        kept = [wrapper["revision"]] if deletes else [first["releases"][0]["revision"], wrapper["revision"]]
        eventually(lambda: tags(wrapper["repository"]) == kept)
        world.api.wait("Target", "edge", "Reconciled")

        world.legation("publish", f"--registry={host}/team", f"--ca-file={ca}")
        assert tags(f"{host}/team/charts/legation-agent") == ["0.1.0"]
        refused = world.legation(
            "publish", f"--registry={host}", f"--ca-file={ca}", f"--username={USER}", stdin="no", check=False
        )
        assert (refused.returncode, refused.stdout, "401" in refused.stderr) == (1, "", True)


def test_publish_keeps_the_chart_that_helm_pushed_and_replaces_another(world, tmp_path):
    base = f"{world.registry}/{world.namespace}"
    source = shutil.copytree(bundled.CHARTS / "legation-agent", tmp_path / "chart")

    def digest():
        return run("crane", "digest", f"{base}/charts/legation-agent:{__version__}", env=world.env).stdout

    def helm_push():
        run("helm", "package", source, f"--destination={tmp_path}", env=world.env)
        run("helm", "push", next(tmp_path.glob("*.tgz")), f"oci://{base}/charts", "--plain-http", env=world.env)
        return digest()

    pushed = helm_push()
    assert world.legation("publish", f"--registry={base}").stderr.startswith("Kept ")
    assert digest() == pushed

    (source / "values.yaml").write_text((source / "values.yaml").read_text() + "# changed\n")
    pushed = helm_push()
    assert world.legation("publish", f"--registry={base}").stderr.startswith("Replaced ")
    assert digest() != pushed


def test_publish_logs_in_with_a_credential_helpers_identity_token(world, tmp_path):
    with hosted.Acr() as registry:
        answer = json.dumps({"Username": "<token>", "Secret": registry.new_refresh_token()})
        (helper := tmp_path / "docker-credential-desktop").write_text(f"#!/bin/sh\necho '{answer}'")
        helper.chmod(0o755)
        (tmp_path / "config.json").write_text(json.dumps({"auths": {registry.host: {}}, "credsStore": "desktop"}))
        (ca := tmp_path / "ca.crt").write_text(hosted.CA)
        world.env |= {"DOCKER_CONFIG": str(tmp_path), "PATH": f"{tmp_path}:{world.env['PATH']}"}
        world.legation("publish", f"--registry={registry.host}", f"--ca-file={ca}")
    assert registry.tags("charts/legation-agent") == [__version__]
