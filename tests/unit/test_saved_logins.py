"""The logins that Docker, Podman and Helm save, with credential helpers that speak Docker's protocol."""

import base64
import json
import os

import pytest

from legation.errors import Failure
from legation.oci.access import Login, login_from_secret
from legation.oci.saved_logins import saved_login

HOST = "registry.test:5000"
INLINE = {"auths": {HOST: {"auth": base64.b64encode(b"inline:p").decode()}}}
HELPERS = {
    "store": 'printf \'{"Username": "store", "Secret": "for %s"}\' "$(cat)"',
    "own": 'echo \'{"Username": "own", "Secret": "p"}\'',
    "oauth": 'echo \'{"Username": "<token>", "Secret": "refresh"}\'',
    "empty": "echo credentials not found in native keychain; exit 1",
    "locked": "echo s3cret; exit 3",
    "garbled": "echo s3cret",
}


@pytest.fixture
def save(tmp_path, monkeypatch):
    for name, script in HELPERS.items():
        (program := tmp_path / f"docker-credential-{name}").write_text(f'#!/bin/sh\n[ "$1" = get ] || exit 9\n{script}')
        program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    for name in ("REGISTRY_AUTH_FILE", "HELM_REGISTRY_CONFIG", "HELM_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))

    def write(config, file="config.json"):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(json.dumps(config))

    return write


@pytest.mark.parametrize(
    ("config", "login"),
    [
        ({"auths": {HOST: {}}, "credsStore": "store"}, Login("store", f"for {HOST}")),
        ({**INLINE, "credsStore": "store", "credHelpers": {HOST: "own"}}, Login("own", "p")),
        ({**INLINE, "credHelpers": {"registry.test": "own"}}, Login("inline", "p")),
        ({**INLINE, "credsStore": "store", "credHelpers": {HOST: ""}}, Login("inline", "p")),
        ({"credsStore": "oauth"}, Login("", "", "refresh")),
        ({"auths": {HOST: {"auth": "MDA6", "identitytoken": "refresh"}}}, Login("00", "", "refresh")),
        ({"auths": None, "credsStore": "empty"}, None),
    ],
)
def test_dockers_logins(save, capsys, config, login):
    save(config)
    assert (saved_login(HOST), capsys.readouterr().err) == (login, "")


def test_docker_hub_is_asked_for_by_its_old_address(save):
    save({"credsStore": "store"})
    assert saved_login("registry-1.docker.io") == Login("store", "for https://index.docker.io/v1/")


@pytest.mark.parametrize("file", ["containers/auth.json", "helm/registry/config.json"])
def test_podmans_and_helms_logins_come_next(save, file):
    save({"credsStore": "empty"})
    save(INLINE, file)
    assert saved_login(HOST) == Login("inline", "p")


@pytest.mark.parametrize(
    ("helper", "words"),
    [("missing", "is not on PATH"), ("locked", "exit code 3"), ("garbled", "not answer with a login")],
)
def test_a_helper_that_does_not_work_is_named_and_not_quoted(save, capsys, helper, words):
    save({**INLINE, "credsStore": helper})
    assert saved_login(HOST) == Login("inline", "p")
    said = capsys.readouterr().err
    assert f"docker-credential-{helper}" in said and words in said and "s3cret" not in said


@pytest.mark.parametrize("config", [{"credsStore": "../own"}, {"credHelpers": ["own"]}, ["auths"]])
def test_a_damaged_file_is_named(save, config):
    save(config)
    with pytest.raises(Failure, match=r"cannot use .*config\.json"):
        saved_login(HOST)


def test_a_secret_never_has_a_helper_run(save):
    with pytest.raises(ValueError, match="no login for"):
        login_from_secret({".dockerconfigjson": json.dumps({"credsStore": "own"}).encode()}, HOST)
