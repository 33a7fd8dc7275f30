"""The console never looks sure when it is not."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import requests
from playwright.sync_api import expect

from legation.sandbox import local
from tests.rig import console
from tests.rig.api import eventually
from tests.rig.changes import Shop
from tests.rig.console import follow, look, press
from tests.rig.runs import playbook

LONG = "-".join(["a-very-long-name"] * 12)[:200]


def posted(url, page, **form):
    return requests.post(url.replace("/fleet", f"/{page}"), form, headers={"Origin": url.rsplit("/", 2)[0]})


def test_a_tab_says_when_the_console_the_hub_or_the_operator_has_stopped(hub, world):
    with console.started(world) as (url, process), console.browsing(url) as page:
        lost, standing = page.locator("#lost"), page.locator("#standing")
        checking = "status", "--check", "-n", world.namespace
        for stopped, banner, words in (
            (process, lost, "The console does not answer"),
            (hub.processes.find("hub-apiserver"), standing, "the hub has not answered"),
        ):
            page.locator("#targets").scroll_into_view_if_needed()
            stopped.send_signal(signal.SIGSTOP)
            try:
                expect(banner).to_contain_text(words)
                expect(banner).to_be_in_viewport()
            finally:
                stopped.send_signal(signal.SIGCONT)
            expect(banner).to_be_hidden()
        hub.processes.stop("operator", gently=False)
        try:
            expect(standing).to_contain_text("The operator is not running")
            expect(page.locator("#trouble")).not_to_contain_text("Nothing needs you")
            done = eventually(lambda: (done := world.legation(*checking, check=False)).returncode and done)
            assert done.returncode == 1 and "NoLeader" in done.stdout
        finally:
            with ThreadPoolExecutor() as pool:  # Playwright has this thread's event loop
                pool.submit(hub.start_operator).result()
        expect(standing).to_be_hidden()
        process.terminate()
        process.wait()
        with console.serving(world, f"--port={url.split(':')[2].split('/')[0]}"):
            expect(lost).to_contain_text("has been restarted")


def test_what_cannot_be_known_is_unknown_and_what_cannot_be_done_is_disabled(hub, world):
    world.target()
    world.user("vic", ("get list watch", "agenthosts changewindows"), ("create", "agenthosts"))
    world.api.create("AgentHost", "vpc", spec={})
    with console.serving(world, "--as=vic") as url, console.browsing(url) as page:
        expect(page.locator("#targets")).to_contain_text("Unknown. You may not list targets")
        expect(page.locator("#health")).to_contain_text("1 or more")
        follow(page, "Hosts", "vpc")
        for button in ("Start", "Restart", "Upgrade", "Delete"):
            expect(page.get_by_role("button", name=re.compile(f"^{button}"))).to_be_disabled()
        expect(page.locator("#state")).to_contain_text(
            f"vic cannot patch agenthosts in the namespace {world.namespace}"
        )
        follow(page, "Hosts", "Deploy a host")
        page.locator("#place").fill("local")
        page.locator("#window").fill("nigthly")
        for field, text, words in (
            ("name", "My Host", "Use lower-case letters"),
            ("window", "nigthly", "There is no ChangeWindow named nigthly"),
            ("ranges", "10.20.0.1/16", "This must be a range such as"),
            ("size", "very big", "is not in the form that this takes"),
        ):
            page.locator(f"#{field}").fill(text)
            press(page, "Deploy")
            expect(page.locator(f"#{field} + #error")).to_contain_text(words)
            page.locator(f"#{field}").fill("mine" if field == "name" else "")
        page.locator("#name").fill("vpc")
        press(page, "Deploy")
        expect(page.locator("#name + #error")).to_have_text("That name is taken.")
        assert "className: local" in posted(url, "deploy", name="a", place="local").text
    world.api.delete("AgentHost", "vpc")
    done = world.legation("status", "--check", "--as=vic", "-n", world.namespace, check=False)
    assert done.returncode == 1 and done.stdout.startswith("No trouble in what you may read")

    with console.serving(world, "--namespace=nowhere") as url:
        shown = requests.get(url).text
        assert "The namespace nowhere does not exist" in shown and "Nothing needs you" not in shown
    assert "NotFound" in world.legation("status", "-n", "nowhere").stdout


def test_a_target_that_never_connects_is_trouble_after_a_grace_period(world):
    def trouble(*flags):
        done = world.legation("status", "-n", world.namespace, "-ojson", *flags)
        return [(row["name"], row["reason"]) for row in json.loads(done.stdout)["trouble"] if row["kind"] == "Target"]

    world.report(world.target("joined"), "joined")
    world.target()
    world.api.wait("Target", "joined", "Reporting", "AgentConnected")
    assert trouble() == [] and trouble("--grace=0s") == [("edge", "NeverReported")]
    aged = [one | {"lastTransitionTime": "2020-01-01T00:00:00Z"} for one in world.status()["conditions"]]
    world.api.patch("Target", "edge", {"status": {"conditions": aged}}, "status")
    with console.serving(world) as url:
        assert re.search(r'id="trouble-1".*?>edge<.*?NeverReported', requests.get(url).text, re.DOTALL)


def test_identity_says_when_the_trust_names_a_missing_secret(hub, world):
    hub.api.patch("AgentTrust", "default", {"spec": {"registryCredentialsRef": {"name": "missing"}}})
    try:
        hub.api.wait("AgentTrust", "default", "TrustNotFound")
        with console.serving(world) as url:
            shown = requests.get(url.replace("/fleet", "/identity")).text
        for text in (shown, world.legation("trust", "status").stdout):
            assert "legation-system/missing does not exist" in text and "Stable" not in text
    finally:
        hub.api.patch("AgentTrust", "default", {"spec": {"registryCredentialsRef": None}})
        hub.api.wait("AgentTrust", "default", "Current")


def test_lists_are_searched_filtered_and_sorted_and_nothing_is_hidden_or_pushed_off(hub, world):
    now = datetime.now(UTC)
    monthly = {"schedule": f"0 3 {(now + timedelta(days=17)):%d %m} *", "duration": "2h"}
    for name, spec in {
        "hourly": {"schedule": "@hourly"},
        "nightly": {"schedule": "0 23 * * *"},
        "rare": monthly,
    }.items():
        world.api.create("ChangeWindow", name, spec={"duration": "30m"} | spec)
    lifecycle = {"type": "Window", "windowRef": {"name": "rare"}}
    world.api.create("AgentHost", "classless", spec={"className": "missing", "lifecycle": lifecycle})
    world.api.create("AgentHost", LONG, spec={})
    for number in range(55):
        route = {"range": f"10.{number}.0.0/16", "agentHostRef": {"name": LONG}}
        world.api.create("AgentRoute", f"r{number:02}", spec=route)
    work = {"hosts": ["127.0.0.1"], "playbook": playbook({"debug": {}}), "check": True}
    world.api.create("AgentRun", "far-off", spec={"ansible": work, "windowRef": {"name": "rare"}})
    for name in ("edge-9", "edge-10", "gone"):
        world.target(name)
    world.revoke("gone")
    with console.serving(world) as url, console.browsing(url) as page:
        names = page.locator("#targets td:first-child")
        page.goto(f"{url}?q=revoked")
        expect(names).to_have_text(["gone"])
        follow(page, "Fleet", "Sort targets by Name")
        expect(names).to_have_text(["edge-9", "edge-10", "gone"])
        follow(page, "Sort targets by Name", "gone")
        expect(page.locator("#conditions")).to_contain_text("remove the annotation")
        look(page, "target")

        follow(page, "Hosts")
        expect(page.locator("#calendar p", has_text="24 times")).to_have_count(7)
        expect(page.locator("#calendar p", has_text="nightly")).to_have_count(7)
        expect(page.locator("#later")).to_contain_text("far-off")
        page.locator("#hosts").scroll_into_view_if_needed()
        expect(page.get_by_role("button", name=f"Revoke {world.namespace}/{LONG}")).to_be_in_viewport(ratio=1)
        follow(page, "Next")
        expect(page.locator("#routes h2")).to_be_in_viewport()
        expect(page.locator("#routes td:first-child")).to_have_count(5)
        page.set_viewport_size({"width": 390, "height": 600})
        assert "Range" in page.locator("#routes td").first.evaluate("td => getComputedStyle(td, '::before').content")
        look(page, "long-hosts")
        press(page, f"Start {world.namespace}/classless")
        assert re.search(r"stays up for 1[67] days", page.questions[-1]) and "routes=2" in page.url
        expect(page.locator("#error.bad")).to_contain_text("cannot start. AgentHostClass missing does not exist")

        follow(page, "far-off")
        for words in ("rare", "Check", "127.0.0.1"):
            expect(page.locator("#state")).to_contain_text(words)
        world.api.delete("AgentRun", "far-off")
        world.api.create("AgentRun", "far-off", spec={"ansible": work, "windowRef": {"name": "rare"}})
        expect(page.locator("#replaced")).to_be_visible()
        expect(page.get_by_role("button", name="Cancel the run")).to_be_hidden()
        page.goto(url.replace("/fleet", "/runs?q=127.0.0.1&runs-only=Booked"))
        expect(page.locator("#runs td:first-child")).to_have_text(["far-off"])

        failing = {"name": "twice", "hosts": "127.0.0.1", "playbook": playbook({"fail": {"msg": "no"}})}
        with ThreadPoolExecutor() as pool:
            both = list(pool.map(lambda _: posted(url, "book", **failing), range(2)))
        assert [("name=twice" in answer.url, answer.status_code) for answer in both] == [(True, 200)] * 2
        page.goto(both[0].url)
        expect(page.locator("#state .notice.bad")).to_be_visible()
        expect(page.locator("#recap td").nth(1)).to_have_text("Failed")
        expect(page.locator(".notice.good")).to_have_count(0)
        look(page, "failed-run")

        follow(page, "Hosts", LONG)
        look(page, "host")
        hub.api.create("AgentRelease", world.namespace, spec={"version": "0.0.1-rc.1"})
        page.locator("#release").fill(world.namespace)
        press(page, "Upgrade")
        assert world.api.get("AgentHost", LONG)["spec"]["agentReleaseRef"] == {"name": world.namespace}
        press(page, "Delete")
        eventually(lambda: world.api.names("AgentHost") == ["classless"])
        hub.api.delete("AgentRelease", world.namespace)


def test_a_clusters_logins_are_added_replaced_and_removed_and_its_agent_is_chosen(hub, world):
    def saved():
        return world.api.names("Secret", labelSelector="app.kubernetes.io/component=change-login")

    shop = Shop(hub, world)
    world.target("shop", access={"managed": {"className": "local", "cluster": local.CLUSTER}})
    world.api.create("AgentHost", "vpc", spec={})
    with console.serving(world) as url:

        def act(do, **form):
            return posted(url, f"target?namespace={world.namespace}&name=shop", do=do, **form).text

        changer = shop.login("changer")
        refusal = act("save loginSecretRef", loginSecretRef=changer)
        assert "first login for changes cannot be added yet" in refusal and saved() == []
        assert json.loads(changer)["users"][0]["user"]["token"] not in refusal
        act("save readLoginSecretRef", readLoginSecretRef=shop.login("reader"), enabled="on", namespaces=shop.name)
        act("save loginSecretRef", loginSecretRef=shop.login("restarter"))
        before = saved()
        assert "The login is saved" in act("save loginSecretRef", loginSecretRef=changer)
        assert len(saved()) == len(before) == 2 and saved() != before
        assert shop.carry_out("note", shop.note("a"))[0] == "Applied"

        shop.there.within("legation-changes").delete("Secret", f"{shop.name}-changer")
        checking = "change", "check", "shop", "-n", world.namespace, "-ojson"
        done = eventually(lambda: (done := world.legation(*checking, check=False)).returncode and done)
        assert (
            "The changes login is refused by" in done.stderr and "put a new one in Secret shop-changer-" in done.stderr
        )
        assert [item["error"] is None for item in json.loads(done.stdout)["items"]] == [True, False]
        act("remove loginSecretRef")
        assert len(saved()) == 1 and "loginSecretRef" not in world.api.get("Target", "shop")["spec"]["changes"]

        assert "There is no AgentHost named vcp" in act("choose", executor="vcp")
        act("choose", executor="vpc")
        assert world.api.get("Target", "shop")["spec"]["access"]["executorRef"] == {"name": "vpc"}
