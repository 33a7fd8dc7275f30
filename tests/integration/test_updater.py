"""The updater, with real cosign and real signatures in registries on loopback."""

import asyncio
import base64
import contextlib
import json
import os
from datetime import timedelta
from pathlib import Path
from unittest.mock import AsyncMock

import pytest

from legation.agent import files, overrides, updater
from legation.agent.updater import cosign, verdicts
from legation.agent.updater.upgrader import Upgrader
from legation.api.signer import Signer
from legation.errors import Failure
from legation.protocol.cosign import arguments
from legation.protocol.policy import KubernetesPolicy, Policy, UpgradesPolicy
from legation.protocol.settings import Settings, Trust, Update
from legation.protocol.upgrades import ONLINE_FILE, OUTCOME_FILE, REQUEST_FILE, Online, Outcome, Upgrade
from legation.protocol.verdict import VERDICT_FILE, Verdict
from legation.sandbox import programs
from legation.sandbox.local import PREFIX, UPDATER_PREFIX, LocalCloud
from legation.sandbox.processes import Processes
from tests.rig import signing
from tests.rig.api import eventually
from tests.rig.registries import PASSWORD, USER, private_registry
from tests.rig.world import run

pytestmark = pytest.mark.xdist_group("updater")


class Rig:
    def __init__(self, folder, host, ca):
        self.host, self.access = host, {"docker_config": folder, "ca": ca}
        self.repository = f"{host}/kubernetes"
        auth = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        (folder / "config.json").write_text(json.dumps({"auths": {host: {"auth": auth}}}))
        self.ours, self.theirs = signing.key_pair(folder, "ours"), signing.key_pair(folder, "theirs")
        self.signed = self.push()
        signing.sign(self.signed, self.ours, **self.access)

    def push(self):
        return signing.push_image(f"{self.repository}:1", **self.access)


@pytest.fixture(scope="module")
def rig(tripwire, tmp_path_factory):
    folder = tmp_path_factory.mktemp("signing")
    with pytest.MonkeyPatch.context() as patch, private_registry(folder, "basic") as (host, ca):
        patch.setenv("PATH", str(signing.install(tripwire)), prepend=os.pathsep)
        patch.setenv("DOCKER_CONFIG", str(folder))
        yield Rig(folder, host, ca)


@pytest.fixture
def home(rig, tmp_path):
    home = LocalCloud(tmp_path).home("vm")
    for folder in ("config", "state", "updater"):
        (home / folder).mkdir(parents=True)
    trust(home, rig.access["ca"].read_text())
    return home


def trust(home, certificates):
    settings = Settings(gateway_url="https://127.0.0.1:1", agent_id="0" * 24, trust=Trust(trusted_certs=certificates))
    (home / "config/settings.json").write_text(settings.model_dump_json(by_alias=True))


def allow(home, image, signer):
    (home / "config/policy.yaml").write_text(Policy.standard([], KubernetesPolicy(image=image, signer=signer)).text())
    return signer.vouching_for(image)


@contextlib.asynccontextmanager
async def running(home):
    task = asyncio.create_task(updater.run(home))
    yield
    assert task.cancel()
    await asyncio.wait([task])


async def verdict_on(home, subject, passed):
    async with asyncio.timeout(60):
        while (verdict := Verdict.read(home)).subject != subject or verdict.passed != passed:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return verdict


async def test_it_follows_the_policy_retries_a_failure_and_never_repeats_a_pass(rig, home, monkeypatch):
    monkeypatch.setattr(verdicts, "_POLL", 0.05)
    monkeypatch.setattr(verdicts, "retry_after", lambda failures: timedelta(seconds=failures))
    async with running(home):
        await asyncio.sleep(0.1)
        await verdict_on(home, allow(home, rig.signed, rig.ours.signer), True)
        assert (home / VERDICT_FILE).stat().st_mode & 0o777 == 0o644

        subject = allow(home, later := rig.push(), rig.ours.signer)  # the tag has moved to another digest
        assert "no signatures found" in (await verdict_on(home, subject, False)).error
        signing.sign(later, rig.ours, "--new-bundle-format=false", **rig.access)
        await verdict_on(home, subject, True)

    monkeypatch.setattr(cosign, "verify", None)
    async with running(home):
        await asyncio.sleep(0.2)
    assert Verdict.read(home) == Verdict(subject=subject, passed=True)


async def test_the_wrong_key_fails(rig, home):
    verdict = await cosign.verify(home, rig.signed, rig.theirs.signer)
    assert (verdict.subject, verdict.passed) == (rig.theirs.signer.vouching_for(rig.signed), False)
    assert "signature" in verdict.error
    assert "\n" not in verdict.error


@pytest.mark.parametrize("flags", [(), ("--new-bundle-format=false",)], ids=["a bundle", "the earlier format"])
async def test_an_attestation_is_no_signature_and_hides_none(rig, home, flags):
    signing.attest(image := rig.push(), rig.ours, **rig.access)
    verdict = await cosign.verify(home, image, rig.ours.signer)
    assert not verdict.passed and "only an attestation (https://example.com/scan/v1)" in verdict.error
    signing.sign(image, rig.theirs, *flags, **rig.access)
    assert not (await cosign.verify(home, image, rig.ours.signer)).passed
    signing.sign(image, rig.ours, *flags, **rig.access)
    assert (await cosign.verify(home, image, rig.ours.signer)).passed


async def test_a_private_registry_needs_its_ca_and_its_login(rig, home, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_CONFIG", str(home))
        assert "UNAUTHORIZED" in (await cosign.verify(home, rig.signed, rig.ours.signer)).error
    trust(home, "")
    assert not (await cosign.verify(home, rig.signed, rig.ours.signer)).passed


async def test_the_hubs_update_counts_over_the_first_boots_certificates_and_logins(rig, home, monkeypatch):
    trust(home, "")
    monkeypatch.setenv("DOCKER_CONFIG", str(home))
    (home / "config.json").write_text(json.dumps({"auths": {rig.host: {"username": USER, "password": "old"}}}))
    logins = {"auths": {f"https://{rig.host}/v2/": {"username": USER, "password": PASSWORD}}}
    overrides.save(home, Update(trust=Trust(trusted_certs=rig.access["ca"].read_text()), logins=logins))
    assert (await cosign.verify(home, rig.signed, rig.ours.signer)).passed


def allow_upgrades(rig, home, signer):
    allowed = signer and UpgradesPolicy(repository=rig.repository, runner_repository=rig.repository, signer=signer)
    (home / "config/policy.yaml").write_text(Policy.standard([], upgrades=allowed).text())


async def test_an_upgrade_that_the_policy_does_not_allow_pulls_and_changes_nothing(rig, home):
    ours, digest, unsigned = rig.ours.signer, rig.signed.partition("@")[2], rig.push()
    signing.attest(scanned := rig.push(), rig.ours, **rig.access)
    refusals = [
        (None, rig.signed, "", "has no `upgrades` block"),
        (ours, f"{rig.repository}-2@{digest}", "", "upgrades.repository"),
        (ours, f"{rig.repository}/below@{digest}", "", "upgrades.repository"),
        (ours, rig.signed, f"{rig.host}/other@{digest}", "upgrades.runnerRepository"),
        (ours, f"{rig.repository}:1", "", "not named by its digest"),
        (ours, "", rig.signed, "not named by its digest"),
        (ours, unsigned, "", "no signatures found"),
        (ours, rig.signed, unsigned, f"{unsigned} is not verified"),
        (ours, scanned, "", "only an attestation"),
        (ours, rig.signed, scanned, "only an attestation"),
        (rig.theirs.signer, rig.signed, "", "is not verified"),
    ]
    upgrader = Upgrader(home, swap := AsyncMock())
    for number, (signer, agent, runner, cause) in enumerate(refusals):
        allow_upgrades(rig, home, signer)
        files.write(home / REQUEST_FILE, Upgrade(id=str(number), agent=agent, runner=runner))
        await upgrader.catch_up()
        outcome = files.read(home / OUTCOME_FILE, Outcome)
        assert (outcome.id, outcome.state) == (str(number), "Failed") and cause in outcome.error
    assert not swap.fetch.called and not swap.replace.called


def test_a_local_host_swaps_its_process_rolls_back_and_leaves_nothing(rig, home, tmp_path):
    env = os.environ | {"SSL_CERT_FILE": str(rig.access["ca"])}
    mutate = [programs.ensure() / "crane", "mutate", "--label=legation.test/broken=yes", rig.signed]
    signing.sign(broken := run(*mutate, env=env).stdout.strip(), rig.ours, **rig.access)
    allow_upgrades(rig, home, rig.ours.signer)
    cloud, processes = LocalCloud(tmp_path), Processes(tmp_path)

    def variables():
        found = processes.find(PREFIX + "vm").environ()
        return found["LEGATION_UPGRADE"], found["LEGATION_RUNNER_IMAGE"]

    def ends(**upgrade):
        files.write(home / REQUEST_FILE, Upgrade(**upgrade))

        def ended():
            states.add(cloud.find("vm").state)
            outcome = files.read(home / OUTCOME_FILE, Outcome)
            return outcome.id == upgrade["id"] and outcome.state != "Working" and outcome.state

        return eventually(ended, 60)

    states = set()
    cloud.boot("vm")
    try:
        files.write(home / ONLINE_FILE, Online(upgrade="a"))  # there is no hub to answer the agent
        assert (ends(id="a", agent=rig.signed, runner=rig.signed), variables()) == ("Done", ("a", rig.signed))
        assert (ends(id="b", agent=broken, timeout=1), variables()) == ("Failed", ("a", rig.signed))
        for prefix in (UPDATER_PREFIX, PREFIX):
            processes.stop(prefix + "vm", gently=False)
        cloud.boot("vm")
        assert (variables(), states) == (("a", rig.signed), {"running"})
    finally:
        cloud.terminate("vm")
    assert processes.running() == []


@pytest.mark.parametrize(
    "output", ["", "[]", "{}", "[1]", '[{"critical": {"image": {"docker-manifest-digest": "sha256:0"}}}]', None]
)
async def test_anything_but_that_digest_fails(rig, home, monkeypatch, output):
    monkeypatch.setenv("PATH", str(home))
    if output is not None:
        (home / "cosign").write_text(f"#!/bin/sh\necho '{output}'\n")
        (home / "cosign").chmod(0o755)
    verdict = await cosign.verify(home, rig.signed, rig.ours.signer)
    assert not verdict.passed
    assert ("not on PATH" if output is None else "did not confirm") in verdict.error


def test_a_keyless_identity_is_anchored():
    issuer = "https://issuer.example.com"
    assert arguments("image", Signer(identity="a|b", issuer=issuer), Path("unused")) == [
        "verify",
        "--certificate-identity-regexp=^(?:a|b)$",
        f"--certificate-oidc-issuer={issuer}",
        "--",
        "image",
    ]
    both = Signer(identity="a", issuer=issuer, public_key="-----BEGIN PUBLIC KEY-----")
    for signer in (Signer(identity="a)|(b", issuer=issuer), Signer(identity="a"), Signer(), both):
        with pytest.raises(Failure, match="the signer"):
            arguments("image", signer, Path("unused"))


def test_retries_double_from_five_minutes_to_an_hour():
    waits = [verdicts.retry_after(failures) / timedelta(minutes=1) for failures in (1, 2, 3, 4, 5, 6, 10_000)]
    assert waits == [5, 10, 20, 40, 60, 60, 60]
