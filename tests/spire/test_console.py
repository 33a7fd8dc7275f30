"""The console's page Identity, on the real server."""

from playwright.sync_api import expect

from tests.rig import console
from tests.rig.api import eventually
from tests.rig.console import follow, look, press
from tests.rig.hosts import Host
from tests.rig.spire import TRUST_DOMAIN, uri


def test_entries_are_made_found_and_deleted_and_a_node_is_banned_and_evicted(hub, world):
    def nodes():
        return {uri(agent["id"]): agent["banned"] for agent in hub.spire.agents()}

    before, wanted = nodes(), f"spiffe://{TRUST_DOMAIN}/by-hand/{world.namespace}"
    host = Host(hub, world, className="local")
    host.phase("Online")
    (node,) = nodes().keys() - before.keys()
    with console.serving(world) as url, console.browsing(url) as page:
        follow(page, "Identity")
        for field, text in {"#spiffe": wanted, "#parent": "/cluster/shop.edge", "#selectors": "k8s:ns:a"}.items():
            page.locator(field).fill(text)
        press(page, "Create")
        assert len(hub.spire.entries(f"-spiffeID={wanted}")) == 1
        look(page, "full-identity")
        press(page, f"Ban {node}")
        assert nodes()[node] is True
        press(page, f"Evict {node}")
        assert node not in nodes()
        acts = [("admin", action, "Done") for action in ("create-entry", "ban", "evict")]
        eventually(lambda: world.audit("trust")[-3:] == acts)

        page.get_by_role("searchbox").fill("shop.edge")
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator("#entries td:first-child")).to_have_text(["shop.edge"])
        press(page, f"Delete {wanted}")
        assert hub.spire.entries(f"-spiffeID={wanted}") == []
    host.delete()
