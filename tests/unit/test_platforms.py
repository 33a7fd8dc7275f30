"""Which platforms `make images` builds for, and what goes into their index."""

import json

import pytest

from hack import images, platforms
from legation.errors import Failure
from legation.oci import chart
from legation.oci.access import Access
from legation.oci.client import INDEX_TYPE, RegistryClient
from tests.rig import hosted

BOTH = ["linux/amd64", "linux/arm64"]


@pytest.mark.parametrize(
    ("emulates", "registry", "env", "expected"),
    [
        pytest.param(True, "r.test", {}, BOTH, id="both where it can"),
        pytest.param(False, "r.test", {}, [], id="no emulator"),
        pytest.param(True, "", {}, [], id="images that stay here"),
        pytest.param(True, "r.test", {"BASE_IMAGE": "mine"}, [], id="a base that may have only one"),
        pytest.param(False, "r.test", {"PLATFORMS": "linux/amd64, linux/arm64"}, BOTH, id="asked for"),
    ],
)
def test_the_platforms_built(monkeypatch, emulates, registry, env, expected):
    monkeypatch.setattr(platforms, "can_emulate", lambda: emulates)
    for name in ("PLATFORMS", "BASE_IMAGE", "PAYLOAD_IMAGE"):
        monkeypatch.setenv(name, env.get(name, ""))
    assert images._platforms(registry) == expected


def test_an_unknown_platform_is_named():
    with pytest.raises(Failure, match="'arm64'; give linux/amd64 or linux/arm64"):
        platforms.parse("arm64")


@pytest.mark.parametrize(
    ("state", "flags", "expected"), [("enabled", "POCF", True), ("enabled", "OC", False), ("disabled", "F", False)]
)
def test_an_emulator_counts_only_if_containers_can_use_it(tmp_path, monkeypatch, state, flags, expected):
    monkeypatch.setattr("sys.platform", "linux")
    assert not platforms.can_emulate(tmp_path)
    for machine in platforms.ALL.values():
        (tmp_path / f"qemu-{machine}").write_text(f"{state}\ninterpreter /usr/bin/qemu\nflags: {flags}\noffset 0\n")
    assert platforms.can_emulate(tmp_path) == expected


async def test_buildkits_own_index_is_flattened_and_an_image_of_the_wrong_platform_is_refused():
    image = chart.pack({"name": "a", "version": "0.0.1", "os": "linux", "architecture": "amd64"}, {})
    names = ({"os": "linux", "architecture": "arm64"}, {"os": "unknown", "architecture": "unknown"})
    inner = [{"mediaType": chart.MANIFEST_TYPE, "digest": image.digest, "platform": name} for name in names]
    wrapped = json.dumps({"manifests": inner}).encode()
    with hosted.Registry() as registry:
        async with RegistryClient(Access(registry.host, ca=hosted.CA)) as client:
            await client.push("a", image)
            await client.put_manifest("a", "wrapped", INDEX_TYPE, wrapped)
            await platforms.push_index(client, "a", "1", dict(zip(BOTH, [image.digest, "wrapped"], strict=True)))
            first, *rest = (await client.manifest("a", "1")).json()["manifests"]
            assert (first["platform"]["architecture"], first["size"], rest) == ("amd64", len(image.manifest), inner)
            with pytest.raises(Failure, match="for linux/arm64 came out as linux/amd64"):
                await platforms.push_index(client, "a", "1", dict.fromkeys(BOTH, image.digest))
