"""The hub pins and verifies the images of a first boot, with real cosign and real signatures."""

import json

import pytest

from legation.api.signer import Signer
from legation.hosts.images import ImageSet
from tests.rig import signing
from tests.rig.hosts import Host

OURS, OFFICIAL, RELEASE = (Signer(public_key=f"-----BEGIN PUBLIC KEY-----{name}") for name in "abc")


@pytest.mark.parametrize(
    ("image", "chart", "release", "expected"),
    [
        pytest.param("example.com/a", None, None, [], id="no signer"),
        pytest.param("example.com/a", OURS, None, [OURS], id="the chart's"),
        pytest.param("official.example/a", OURS, None, [OFFICIAL], id="an official image"),
        pytest.param("example.com/released", OURS, RELEASE, [RELEASE], id="the release's alone, for its own image"),
        pytest.param("example.com/a", None, RELEASE, [RELEASE], id="and for one that it leaves to the chart"),
        pytest.param("official.example/a", None, RELEASE, [OFFICIAL, RELEASE], id="which keeps its own signer too"),
    ],
)
def test_whose_signature_counts(image, chart, release, expected):
    images = ImageSet(
        "", "", "", "", chart, ("official.example", OFFICIAL), release, released=("example.com/released",)
    )
    assert images.signers_of(image) == expected


def test_no_agent_starts_until_its_images_are_signed_and_then_by_digest(hub, world, tripwire, tmp_path):
    signing.install(tripwire)
    pair = signing.key_pair(tmp_path)
    (tmp_path / "key.pub").write_text(pair.public)
    tags = {part: f"{hub.registry}/{world.namespace}/{part}:1" for part in ("agent", "runner")}
    agent, runner = map(signing.push_image, tags.values())
    values = [f"--set=hosts.images.{part}={tag}" for part, tag in tags.items()]

    with hub.configured(*values, f"--set-file=hosts.signer.publicKey={tmp_path / 'key.pub'}"):
        signing.sign(agent, pair)
        signing.attest(runner, pair)
        host, rack = Host(hub, world, className="local"), Host(hub, world, "rack")
        message = host.reason("ImageUnverified")
        assert tags["runner"] in message and "only an attestation" in message
        assert "machine" not in host.record()

        signing.sign(runner, pair)
        host.phase("Online")
        assert (host.home() / "boot/images").read_text().split() == [agent, runner]
        assert json.loads((host.home() / "config/settings.json").read_text())["runnerImage"] == runner
        script = world.legation("host", "enrol", rack.name, "-n", world.namespace).stdout
        assert f"image={agent}\n" in script and runner in script and tags["runner"] not in script

        signing.push_image(tags["agent"])  # the tag moves to an image that nobody has signed
        assert "no signatures found" in Host(hub, world, "later", className="local").reason("ImageUnverified")
        host.delete()
