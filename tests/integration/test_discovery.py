"""A Registry's repositories become ComponentVersions."""

from tests.rig import ocm
from tests.rig.api import GROUP, eventually, refused
from tests.rig.world import run


def catalogue(world, *repositories, api=None):
    return world.add_registry("catalogue", api, discovery={"interval": "1s", "repositories": list(repositories)})


def test_charts_and_components_are_pinned_by_digest_and_follow_the_registry(hub, world, tmp_path):
    host, space = world.registry, world.namespace
    shop, component = f"{space}/charts/shop", f"{space}/component-descriptors/opendefense.cloud/solar-agent"
    digests = {tag: ocm.push_chart(host, shop, tag) for tag in ("1.9.0", "2.1.0", "2.2.0+b7", "3.0.0-rc.1")}
    agent = ocm.push_component(host, space, "opendefense.cloud/solar-agent", "v1.0.0", tmp_path)
    world.release("agent", "opendefense-cloud-solar-agent-v1-0-0", annotated=True, everywhere=False)
    catalogue(world, {"name": shop, "semver": ">= 2.0"}, {"name": component})
    world.api.wait("Registry", "catalogue", "Discovered", "Discovered")
    specs = {body["metadata"]["name"]: body["spec"] for body in world.api.list("ComponentVersion")}
    assert list(specs) == ["opendefense-cloud-solar-agent-v1-0-0", "shop-v2-1-0", "shop-v2-2-0-b7"]
    pinned = {"repository": f"{host}/{shop}", "tag": "2.2.0+b7", "digest": digests["2.2.0+b7"], "insecure": True}
    assert (specs["shop-v2-2-0-b7"]["resources"], specs["shop-v2-1-0"]["componentRef"]) == (
        {"chart": pinned},
        {"name": "shop"},
    )
    digest = run("crane", "digest", f"{agent}:1.0.0", env=world.env).stdout.strip()
    assert specs["opendefense-cloud-solar-agent-v1-0-0"]["resources"] == {
        "chart": {"repository": agent, "tag": "1.0.0", "digest": digest, "insecure": True}
    }
    world.api.wait("Release", "agent", "Resolved")

    # A moved tag changes nothing. A version that leaves the range goes, unless a Release names it.
    world.release("shop", "shop-v2-1-0", everywhere=False)
    ocm.push_chart(host, shop, "2.1.0", other=b"content")
    ocm.push_chart(host, shop, "2.3.0")
    eventually(lambda: world.api.exists("ComponentVersion", "shop-v2-3-0"))
    narrowed = {"repositories": [{"name": shop, "semver": "~2.3"}]}
    world.api.patch("Registry", "catalogue", {"spec": {"discovery": narrowed}})
    eventually(lambda: world.api.names("ComponentVersion")[1:] == ["shop-v2-1-0", "shop-v2-3-0"])
    assert world.api.get("ComponentVersion", "shop-v2-1-0")["spec"] == specs["shop-v2-1-0"]


def test_what_cannot_be_used_is_named_and_the_rest_is_there(world):
    host, shop, odd = world.registry, f"{world.namespace}/shop", f"{world.namespace}/component-descriptors/odd"
    for tag in ("1.0.0", "2.0.0"):
        ocm.push_chart(host, shop, tag)
    local = {"name": "chart", "type": "helmChart", "access": {"type": "localBlob"}}
    ocm.push_descriptor(host, odd, "1.0.0", {"component": {"resources": [local]}})
    ocm.push_descriptor(host, odd, "2.0.0", b"[" * 5000)
    ocm.push_descriptor(host, odd, "3.0.0", {"spec": {"resources": []}})
    theirs = world.component("shop-v1-0-0")
    catalogue(world, {"name": f"{world.namespace}/missing"}, {"name": odd}, {"name": shop})
    message = world.api.wait("Registry", "catalogue", "DiscoveryFailed", "Discovered")["message"]
    for words in (
        "missing: it does not exist",
        "odd:1.0.0: its chart 'chart' is not an OCI artifact of its own",
        "odd:2.0.0: its manifest or its component descriptor cannot be read",
        "odd:3.0.0: the component has no resource of the type helmChart",
        "ComponentVersion shop-v1-0-0 exists and was not made of it",
    ):
        assert words in message
    assert world.api.names("ComponentVersion") == ["shop-v1-0-0", "shop-v2-0-0"]
    assert (
        world.api.get("ComponentVersion", "shop-v1-0-0"),
        world.api.condition("Registry", "catalogue")["status"],
    ) == (theirs, "True")


def test_discovery_needs_the_verb_and_a_range_that_can_be_read(world):
    editor = world.user("editor", ("create patch", "registries"))
    refused(403, "inject-target-credential", catalogue, world, {"name": "a"}, api=editor)
    refused(400, "'newest' is not a range of versions", catalogue, world, {"name": "a", "semver": "newest"})
    catalogue(world, {"name": "a"})
    moved = {"spec": {"hostname": "127.0.0.1:1"}}
    refused(403, "inject-target-credential", editor.patch, "Registry", "catalogue", moved)
    editor.patch("Registry", "catalogue", {"spec": {"discovery": None}})


def test_a_grant_may_name_the_kinds_that_only_solar_has(world):
    sources = [
        {"group": GROUP, "kind": kind, "namespace": "a"} for kind in ("Target", "RenderArtifact", "RegistryBinding")
    ]
    spec = {"from": sources, "to": [{"group": GROUP, "kind": "Registry"}]}
    assert world.api.create("ReferenceGrant", "solar", spec=spec)["spec"] == spec
