"""The console's flows, in headless Chromium and by keyboard."""

from datetime import UTC, datetime, timedelta

import requests
import yaml
from playwright.sync_api import expect

from tests.rig import console, rollouts
from tests.rig.changes import Shop
from tests.rig.console import follow, look, press
from tests.rig.runs import playbook

MARKUP = "<img src=x>"


def test_a_day_on_call(hub, world, tmp_path):
    with console.serving(world) as url, console.browsing(url) as page:
        main, space = page.locator("main"), world.namespace
        for link in ("Identity", "Changes", "Runs", "Book a run", "Hosts", "Deploy a host", "Fleet"):
            follow(page, link)
            look(page, f"empty-{link.split()[0].lower()}")
        expect(main).to_contain_text("There is no Target")

        token = world.target()
        world.report(token)
        world.target("warehouse", access={"adminLoginSecretRef": {"name": "admin"}})
        press(page, f"Rotate {space}/edge")  # which appears without a reload
        expect(page.locator("#rotating")).to_contain_text("1 of 2 Targets hold only their newest")
        press(page, f"Revoke {space}/warehouse")
        expect(page.locator("#trouble")).to_contain_text("Revoked")
        assert world.token(serial=2) not in page.content() and token not in page.content()
        look(page, "full-fleet")

        world.api.create("ChangeWindow", "nightly", spec={"schedule": "0 23 * * *", "duration": "2h"})
        follow(page, "Hosts", "Deploy a host")
        place, ranges = page.get_by_label("Class and subnet"), page.get_by_label("Ranges")
        place.select_option("local")
        (network,) = hub.api.get("AgentHostClass", "local")["status"]["networks"]
        expect(ranges).to_have_value(", ".join(network["subnetRanges"]))
        ranges.fill("10.20.0.0/16")
        place.select_option("")
        place.select_option("local")
        page.locator("#name").fill("Not Valid")
        press(page, "Deploy")
        expect(page.locator("#error")).to_contain_text("Use lower-case letters")
        page.locator("#name").fill("shop-vpc")
        press(page, "Give me the YAML")
        assert yaml.safe_load(page.locator("#yaml").inner_text())["spec"] == {
            "className": "local",
            "ranges": ["10.20.0.0/16"],
        }
        assert world.api.names("AgentHost") == []
        look(page, "full-deploy")
        press(page, "Deploy")
        expect(page.locator("#state")).to_contain_text("Online")
        look(page, "full-host")
        follow(page, "Hosts")
        expect(page.locator("#hosts")).to_contain_text("Online")
        expect(page.locator("#routes")).to_contain_text("10.20.0.0/16")

        tasks = playbook({"debug": {"msg": MARKUP}}, {"wait_for": {"path": str(tmp_path / "gate")}})
        for name, at in (("later", f"{datetime.now(UTC) + timedelta(days=2):%Y-%m-%d}T12:00"), ("now", "")):
            follow(page, "Runs", "Book a run")
            for field, text in {"#name": name, "#hosts": "10.20.0.5", "textarea": tasks, "#at": at}.items():
                page.locator(field).fill(text)
            look(page, "full-book")
            press(page, "Book")
            look(page, "empty-run")
        expect(page.locator("#output")).to_contain_text(MARKUP)
        (tmp_path / "gate").touch()
        expect(page.locator("#state")).to_contain_text("Succeeded")
        look(page, "full-run")
        follow(page, "Runs")
        expect(page.locator("#clusters")).to_contain_text("on-premises")
        look(page, "full-runs")
        follow(page, "Hosts")
        expect(page.locator("#calendar p", has_text="nightly")).to_have_count(14)
        look(page, "full-hosts")
        follow(page, "later")
        press(page, "Cancel the run")
        expect(page.locator("#state")).to_contain_text("Cancelled")
        follow(page, "Runs", "Book a run")
        for field, text in {
            "#name": "weekly",
            "#hosts": "10.20.0.5",
            "textarea": tasks,
            "#cron": "0 2 29 2 SUN",
        }.items():
            page.locator(field).fill(text)
        press(page, "Book")
        expect(page.locator("body")).to_contain_text("this is not monthly")
        press(page, f"Suspend {space}/weekly")
        expect(page.locator("#schedules")).to_contain_text("Suspended")
        look(page, "full-schedules")
        asked = {"approval": "Required", "ansible": {"hosts": ["10.20.0.5"], "playbook": tasks}}
        world.user("dev", ("create", "agentruns")).create("AgentRun", "asked", spec=asked)
        follow(page, "asked", "Review it")
        expect(page.locator("pre").first).to_contain_text("wait_for")
        look(page, "full-review")
        press(page, "Approve")
        expect(page.locator("#state")).to_contain_text("Succeeded")
        press(page, "Retry")
        expect(page.locator("#state")).to_contain_text("AwaitingApproval")
        follow(page, "Review it")
        press(page, "Reject")
        expect(page.locator("#state")).to_contain_text("rejected it")
        follow(page, "Hosts")
        press(page, f"Stop {space}/shop-vpc")
        expect(page.locator("#hosts")).to_contain_text("Parked")
        press(page, f"Start {space}/shop-vpc")
        expect(page.locator("#hosts")).to_contain_text("Online")
        follow(page, "Identity")
        expect(main).to_contain_text("SPIRE cannot be listed")

        shop = Shop(hub, world)
        shop.switch_on(loginSecretRef=shop.save("changer"))
        shop.propose("unwanted", shop.scale(0))
        shop.propose("fix", shop.scale(), shop.note("a", data={"a": MARKUP}))
        follow(page, "Changes", "fix")
        for words in ("+  replicas: 4", MARKUP, r"\x1b[2J"):
            expect(main).to_contain_text(words)
        look(page, "full-change")
        stale = {"do": "approve", "uid": world.api.get("ClusterChange", "fix")["metadata"]["uid"]}
        world.api.delete("ClusterChange", "fix")
        shop.propose("fix", shop.scale(3))
        expect(page.locator("#replaced")).to_be_visible()
        expect(page.get_by_role("button", name="Approve")).to_be_hidden()
        assert "was replaced" in requests.post(page.url, stale, headers={"Origin": url.rsplit("/", 2)[0]}).text
        follow(page, "Open the new one")
        press(page, "Approve")
        expect(page.locator("#state")).to_contain_text("Every step is applied")
        follow(page, "Changes", "unwanted")
        press(page, "Reject")
        assert (shop.outcome("unwanted")[0], shop.replicas) == ("Rejected", 3)
        follow(page, "Changes")
        look(page, "full-changes")


def test_it_has_only_its_users_rights_answers_only_its_own_pages_and_pages_long_lists(hub, world, tmp_path):
    world.target()
    for number in range(51):
        world.api.create(
            "AgentRoute", f"r{number:02}", spec={"range": f"10.{number}.0.0/16", "agentHostRef": {"name": "a"}}
        )
    world.user("reader", ("get list watch", "targets agentroutes"))
    with console.serving(world, f"--kubeconfig={world.kubeconfig_of('reader', tmp_path)}") as url:
        origin, hosts = url.rsplit("/", 2)[0], url.replace("/fleet", "/hosts")
        order = {"do": "revoke", "noun": "target", "namespace": world.namespace, "name": "edge"}
        refusals = (
            requests.get(f"{origin}/{'x' * 43}/fleet"),
            requests.get(url, headers={"Host": "example.com"}),
            requests.post(url, order),
            requests.post(url, order, headers={"Origin": "http://127.0.0.1:1"}),
        )
        assert [answer.status_code for answer in refusals] == [403] * 4
        answer = requests.post(url, order, headers={"Origin": origin})
        assert "cannot patch" in answer.text and "You may not list: " in answer.text
        assert answer.headers["Content-Security-Policy"].startswith("default-src 'none';")
        pages = (requests.get(hosts, query).text for query in ({}, {"routes": "2"}, {"routes": "x"}, {"q": " 10.7."}))
        assert [text.count(".0.0/16") for text in pages] == [50, 1, 50, 1]
        assert "no AgentRun" in requests.get(url.replace("/fleet", "/run")).text


def test_a_rollout_is_followed_approved_and_rolled_back(world):
    rollout = rollouts.staged(production={"approvalRequired": True})
    shop = rollouts.Shop(world, rollout=rollout, canary={"ring": "canary"}, north={}, south={})
    shop.change(world.user("author", ("patch", "releases")), values={"version": MARKUP})
    shop.healthy("canary", 2)
    shop.in_phase("Waiting", "production")
    with console.serving(world) as url, console.browsing(url) as page:
        follow(page, "Releases")
        look(page, "full-releases")
        follow(page, "shop")
        expect(page.locator("#diff")).to_contain_text(MARKUP)
        press(page, "Approve production")
        shop.report("north", 2, reason="UpgradeFailed", message=MARKUP)
        expect(page.locator("#state")).to_contain_text("Halted. Revision 2 has failed in stage production")
        expect(page.locator("#stages li")).to_have_text(["✓ canary r2", "✗ north r2", "… south r2"])
        look(page, "full-release")
        press(page, "Roll back to 1")
        shop.gets("north", 1)
        follow(page, "Fleet")
        expect(page.locator("#trouble")).to_contain_text("RolledBack")
