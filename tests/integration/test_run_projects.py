"""Projects through the hub: routing by an inventory, approval, retries and schedules, as their users drive them."""

import json
import re
from datetime import UTC, datetime, timedelta

import yaml

from tests.rig import git, project
from tests.rig.api import GROUP, eventually, refused
from tests.rig.hosts import Host
from tests.rig.runs import Executor, Run, ansible, offers, playbook
from tests.rig.world import LEGATION
from tests.rig.world import run as call

BOT = "system:serviceaccount:default:bot"


def online(hub, world, name, range):
    host = Host(hub, world, name, className="local", ranges=[range], maxConcurrentRuns=3)
    host.phase("Online")
    eventually(host.routes)
    return host


def people(world, **roles):
    for user, names in roles.items():
        for role in names.split():
            ref = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": f"solar-run-{role}"}
            subject = {"kind": "User", "name": BOT if user == "bot" else user}
            world.api.create("RoleBinding", f"{user}-{role}", roleRef=ref, subjects=[subject])
    users = [world.api.as_user(BOT if user == "bot" else user) for user in roles]
    eventually(lambda: users[-1].status_of("GET", world.api.path("AgentRun")) == 200)
    return users


def existing(world, name):
    found = Run.__new__(Run)
    found.world, found.api, found.name = world, world.api, name
    return found


def named_in(done):
    return re.search(r"agentrun/(\S+) created", done.stdout + done.stderr)[1]


def test_an_inventory_is_routed_by_what_it_yields_and_a_retry_keeps_the_commit(hub, world, tmp_path):
    online(hub, world, "east", "127.1.0.0/16")
    online(hub, world, "west", "127.2.0.0/16")
    task = {
        "name": "patch",
        "fail": {"msg": "disk full"},
        "when": f"inventory_hostname == 'e2' and '{tmp_path}/ok' is not exists",
    }
    files = {
        "ops/site.yml": playbook(task, {"debug": {"msg": "first version"}}),
        "ops/hosts": "[east]\ne[1:2]\n[east:vars]\nansible_host=127.1.0.1\n[west]\nw1 ansible_host=127.2.0.1\n"
        "[lab]\nl1 ansible_host=192.0.2.9\n",
    }
    with git.repository(files, private=False, tls=False) as repository:
        source = {"git": {"url": repository.url, "path": "ops/site.yml"}, "inventory": {"path": "ops/hosts"}}
        split = Run(world, "split", ansible=source)
        flags = ["--git", repository.url, "-i", "ops/hosts", "-n", world.namespace]
        done = world.legation("run", "playbook", "ops/site.yml", *flags, "-l", "east", check=False)
        first = existing(world, named_in(done)).status
        assert (done.returncode, first["executor"], first["commit"]) == (1, "east", repository.head), done
        assert first["failures"] == [{"host": "e2", "task": "patch", "message": "disk full"}]
        assert "[The run's hosts: e1 (127.1.0.1), e2 (127.1.0.1).]" in done.stdout and "PLAY [all]" in done.stdout

        assert split.ended() == ("Failed", "RoutesSplit") and "TASK" not in split.output()
        message = split.reason("RoutesSplit")
        assert "no AgentRoute matches l1 (192.0.2.9)" in message and "w1 (127.2.0.1), with the limit 'west'" in message
        assert split.status["suggestedLimits"] == [{"agentHost": name, "limit": name} for name in ("east", "west")]

        repository.commit({"ops/site.yml": playbook({"debug": {"msg": "second version"}})})
        (tmp_path / "ok").touch()
        again = world.legation("run", "retry", named_in(done), "--failed", "-n", world.namespace)
        second = existing(world, named_in(again)).status
    assert (second["commit"], [one["host"] for one in second["recap"]]) == (first["commit"], ["e2"])
    assert "first version" in again.stdout
    eventually(lambda: not hub.api.within("solar-worker").exists("Job", f"legation-run-{split.id}"))


def test_a_local_project_is_sent_without_its_secrets_checked_and_run_once_approved(hub, world, tmp_path):
    online(hub, world, "shop", "127.0.0.0/16")
    people(world, dev="writer approver", ann="approver")
    files = project.shop("127.0.0.2", "127.0.0.3", "ansible_connection=local")
    files |= {".dev-pass": "dev pass", "id_ed25519": f"-----BEGIN OPENSSH PRIVATE KEY-----\n{'b3Blbg' * 9}\n"}
    files |= {"notes.txt": project.VAULTS["prod"], "shared/roles/app/files/.env": "PORT=80"}
    folder = project.checkout(tmp_path / "shop", files)
    world.api.create("Secret", "vault", stringData={name: f"{word}\n" for name, word in project.VAULTS.items()})
    world.api.create("Secret", "vars", stringData={"root": str(root := tmp_path / "root")})
    flags = ["--vault-secret=vault", "--vars-secret=vars", "--approval=AfterCheck", "--agent=shop", "--no-follow"]
    command = ["run", "playbook", "site.yml", *project.FLAGS, *flags, "-n", world.namespace]
    sent = call(*LEGATION, *command, env=world.env, cwd=folder)
    assert "Left out, as keys or passwords: .dev-pass, id_ed25519, notes.txt." in sent.stderr
    (run := existing(world, named_in(sent))).reason("AwaitingApproval", 120)
    assert run.status["phase"] == "AwaitingApproval" and "startTime" not in run.status and not root.exists()
    assert project.counts(run.status["checkRecap"])["web-01"]["changed"] == 2

    as_ann = ["-n", world.namespace, "--as=ann"]
    shown = world.legation("run", "show", run.name, *as_ann).stdout
    assert (
        "+name=web-01 tier=any" in shown and "File shared/roles/app/tasks/main.yml" in shown and "b3Blbg" not in shown
    )
    assert "File shared/roles/app/files/.env" in shown
    (preview,) = re.findall(r"(?m)^Preview: +(\w+)$", shown)
    assert "not the preview" in world.legation("run", "approve", run.name, "--preview=0", *as_ann, check=False).stderr
    done = world.legation("run", "approve", run.name, f"--preview={preview}", *as_ann)
    assert "which ann has approved" in done.stdout and "The check" not in done.stdout
    assert (root / "web-01/app.conf").exists() and run.status["approvedBy"] == "ann"
    stored = json.dumps([world.api.list(kind) for kind in ("AgentRun", "Event")]) + run.output()
    assert str(root) not in stored and "pass-phrase" not in stored

    (part,) = world.api.names("ConfigMap", labelSelector="app.kubernetes.io/component=run-project")
    assert [owner["name"] for owner in world.api.get("ConfigMap", part)["metadata"]["ownerReferences"]] == [run.name]
    failed = call(*LEGATION, *command, "--timeout=soon", env=world.env, cwd=folder, check=False)
    assert (
        "timeout" in failed.stderr
        and len(world.api.names("ConfigMap", labelSelector="app.kubernetes.io/component=run-project")) == 1
    )


def test_only_a_second_person_approves_and_only_what_was_shown(hub, world):
    agent = Host(hub, world, ranges=["10.0.0.0/24"], maxConcurrentRuns=3).enrol().online()
    eventually(lambda: offers(agent) == [] and world.api.list("AgentRoute"))
    dev, bot, bob, ann = people(world, dev="writer approver", bot="approver", bob="writer", ann="approver")
    world.api.create("ConfigMap", "plays", data={"site.yml": playbook()})
    eventually(lambda: world.api.get("AgentHost", "shop")["status"]["phase"] == "Online")

    def propose(name, user=dev, **more):
        user.create("AgentRun", name, spec={"approval": "Required", **ansible(**more)})
        (made := existing(world, name)).reason("AwaitingApproval")
        return made

    def decide(user, name, who, decision="approved-by"):
        return user.annotate("AgentRun", name, decision, who)

    forged = {"annotations": {f"{GROUP}/approved-by": "ann"}}
    refused(400, "cannot be decided as it is proposed", dev.create, "AgentRun", "x", forged, spec=ansible())
    restored = {"annotations": {f"{GROUP}/booked": "restored", f"{GROUP}/proposed-by": "bob"}}
    dev.create("AgentRun", "copy", restored, spec=ansible())
    assert f"{GROUP}/booked" in dev.annotate("AgentRun", "copy", "booked", None)["metadata"]["annotations"]
    for field in ({"vaultSecretRef": {"name": "s"}}, {"varsFromSecrets": [{"name": "s"}]}):
        refused(403, "needs `get` on it", dev.create, "AgentRun", "x", spec=ansible(**field))
    run = propose("run", configMapRef={"name": "plays"})
    assert (run.status["proposedBy"], offers(agent), Executor(agent, run).call("claim")[0]) == ("dev", [], 410)
    refused(403, "whoever proposed a run", decide, dev, "run", "dev")
    refused(403, "a person decides", decide, bot, "run", BOT)
    refused(403, "needs the verb approve", decide, bob, "run", "bob")
    refused(403, "one's own name", decide, ann, "run", "bob")
    refused(400, "is final", decide, dev, "run", "bob", "proposed-by")
    world.api.patch("ConfigMap", "plays", {"data": {"site.yml": playbook({"debug": None})}})
    assert "is no longer what" in world.legation("run", "show", "run", "-n", world.namespace, check=False).stderr
    decide(ann, "run", "ann")
    refused(400, "is final", decide, ann, "run", None)
    assert Executor(agent, run).claim()["play"]["path"] == "site.yml"

    rejected = propose("rejected")
    decide(ann, "rejected", "ann", "rejected-by")
    assert rejected.ended() == ("Cancelled", "Rejected")

    start = datetime.now(UTC)
    closing = {"schedule": f"{start.minute} {start.hour} * * *", "duration": f"{start.second + 15}s"}
    world.api.create("ChangeWindow", "closing", spec=closing)
    dev.create("AgentRun", "late", spec={"approval": "Required", "windowRef": {"name": "closing"}, **ansible()})
    existing(world, "late").reason("AwaitingApproval")
    world.api.delete("ChangeWindow", "closing")
    decide(ann, "late", "ann")

    world.api.create("Secret", "vars", stringData={"command": "true"})
    swapped = propose("swapped", world.api, varsFromSecrets=[{"name": "vars"}])
    world.api.patch("Secret", "vars", {"stringData": {"command": "reboot"}})
    decide(ann, "swapped", "ann")
    eventually(lambda: Executor(agent, swapped).call("claim", abilities=["projects"]) and "endTime" in swapped.status)
    assert swapped.ended() == ("Failed", "PreviewChanged")

    limited = Run(world, "limited", **ansible(limit="web"))  # for an agent that would run it on every host
    eventually(lambda: Executor(agent, limited).call("claim") and "endTime" in limited.status)
    assert limited.ended() == ("Failed", "Unsupported")
    assert existing(world, "late").ended() == ("Failed", "WindowPassed")


def test_an_administrators_rule_holds_whatever_the_run_says(hub, world, new_world, tmp_path):
    touches = playbook({"raw": f"touch {tmp_path}/touched", "check_mode": False})
    local = hub.api.get("AgentHostClass", "local")["spec"]
    hub.api.create("AgentHostClass", world.namespace, spec=local | {"runApproval": "Required"})
    Host(hub, world, className=world.namespace).phase("Online")
    on_shop = {"agentHostRef": {"name": "shop"}, **ansible("127.0.0.1", playbook=touches)}
    for run in (Run(world, "plain", **on_shop), Run(world, "checked", approval="AfterCheck", **on_shop)):
        run.reason("AwaitingApproval")
        assert run.status["approval"] == "Required"
    assert not (tmp_path / "touched").exists()
    world.api.delete("AgentHost", "shop")
    eventually(lambda: not world.api.exists("AgentHost", "shop"))
    hub.api.delete("AgentHostClass", world.namespace)

    other = new_world()
    with hub.configured(f"--set=runs.approval.{other.namespace}=AfterCheck", "--set=changes.proposalTTL=20s"):
        manifest = {"apiVersion": f"{GROUP}/v1alpha1", "kind": "AgentRun", "metadata": {"name": "run"}}
        said = other.kubectl("apply", "-f-", stdin=yaml.safe_dump(manifest | {"spec": ansible("192.0.2.1")})).stderr
        assert "its approval is AfterCheck" in said
        failing = Run(other, "failing", **ansible("192.0.2.1", playbook=playbook({"fail": None})))
        assert failing.ended() == ("Failed", "PlaybookFailed") and "The check failed" in failing.reason(
            "PlaybookFailed"
        )
        assert existing(other, "run").ended()[1] in ("Expired", "WindowPassed")
        assert "startTime" not in existing(other, "run").status


def opening(minutes_ago):
    start = datetime.now(UTC) - timedelta(minutes=minutes_ago)
    return {"schedule": f"{start.minute} {start.hour} * * *", "duration": "1h", "timeZone": "utc"}


def test_a_schedule_makes_one_run_in_an_occurrence_across_a_crash_and_a_restore(hub, world):
    (dev,) = people(world, dev="writer approver")
    world.api.create("ChangeWindow", "night", spec=opening(5))
    spec = {"windowRef": {"name": "night"}, "history": 0, "template": {"approval": "Required", **ansible("192.0.2.1")}}
    secretive = spec | {"template": ansible(vaultSecretRef={"name": "vault"})}
    refused(403, "spec.template.ansible.vaultSecretRef names", dev.create, "AgentRunSchedule", "x", spec=secretive)
    dev.create("AgentRunSchedule", "weekly", spec=spec)
    refused(403, "needs `get` on it", dev.patch, "AgentRunSchedule", "weekly", {"spec": secretive})

    def status():
        return world.api.get("AgentRunSchedule", "weekly")["status"]

    (name,) = eventually(lambda: world.api.names("AgentRun", labelSelector=f"{GROUP}/schedule=weekly"))
    (run := existing(world, name)).reason("AwaitingApproval")
    refused(403, "whoever proposed a run", dev.annotate, "AgentRun", name, "approved-by", "dev")
    with hub.operator_down(gently=False):  # as if it had died between making the run and noting that
        cursor = eventually(
            lambda: world.api.get("AgentRunSchedule", "weekly")["metadata"]["annotations"][f"{GROUP}/scheduled-through"]
        )
        before = f"{datetime.now(UTC) - timedelta(hours=2):%Y-%m-%dT%H:%M:%SZ} {cursor.partition(' ')[2]}"
        backup = world.api.annotate("AgentRunSchedule", "weekly", "scheduled-through", before)
    eventually(
        lambda: (
            world.api.get("AgentRunSchedule", "weekly")["metadata"]["annotations"][f"{GROUP}/scheduled-through"]
            == cursor
        )
    )
    assert (world.api.names("AgentRun"), status()["missed"], status()["lastRun"]) == ([name], 0, name)
    world.api.annotate(
        "AgentRun",
        name,
        "approved-by",
        world.kubectl("auth", "whoami", "-ojsonpath={.status.userInfo.username}").stdout,
    )
    eventually(lambda: status()["lastResult"] == "Succeeded" and not world.api.names("AgentRun"), 90)
    assert status()["lastSuccessTime"] < status()["nextRunTime"] and not run.api.exists("AgentRun", name)

    world.api.delete("AgentRunSchedule", "weekly")
    world.api.create("AgentRunSchedule", "weekly", {"annotations": backup["metadata"]["annotations"]}, spec=spec)
    assert "was restored" in eventually(lambda: status()["recentMisses"])[0]["message"]
    assert (status()["missed"], world.api.names("AgentRun")) == (1, [])
    assert "Missed" in world.legation("status", "-n", world.namespace).stdout


def test_a_schedule_says_at_apply_what_will_not_work(hub, world, tmp_path):
    world.api.create("ChangeWindow", "rare", spec={"schedule": "0 9 29 2 *", "duration": "1m"})
    Host(hub, world, className="local", lifecycle={"type": "Window", "windowRef": {"name": "rare"}})
    (file := tmp_path / "site.yml").write_text(playbook())
    eventually(lambda: world.api.list("AgentRoute"))
    command = ["run", "playbook", file, "-i", "127.0.0.1,", "--name=monthly", "-n", world.namespace]
    done = world.legation(*command, "--schedule=0 2 1-7 * SUN", "--time-zone=europe/berlin")
    assert "this is not monthly" in done.stderr and "AgentHost shop will not be up" in done.stderr
    world.api.wait("AgentRunSchedule", "monthly", "AgentNotUp")
    assert "not a cron schedule" in world.legation(*command, "--schedule=0 25 * * *", check=False).stderr
    world.api.patch("AgentRunSchedule", "monthly", {"spec": {"suspend": True}})
    world.api.wait("AgentRunSchedule", "monthly", "Suspended")
    assert world.api.names("AgentRun") == [] and world.api.get("AgentHost", "shop")["status"]["phase"] == "Parked"
