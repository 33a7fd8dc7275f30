"""What a playbook's result says, and a project's own inventory, with the real Ansible."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from legation.agent.execution import process
from legation.protocol import work
from tests.rig.runner import carry_out, job, play

pytestmark = pytest.mark.usefixtures("shipped_python")

HELLO = {"debug": {"msg": "hello"}}
CONFIG = "[defaults]\ninventory = inventory\n"


def plays(*hosts):
    return {"site.yml": [play(HELLO, hosts=pattern)["site.yml"][0] for pattern in hosts]}


@pytest.mark.parametrize(
    ("patterns", "reason", "words"),
    [
        pytest.param(["wbe"], "NoHostsMatched", "none of them matches `hosts: wbe`", id="no play matches"),
        pytest.param(["localhost", "wbe"], "NoHostsMatched", "`hosts: wbe`", id="only the runner is played"),
        pytest.param(["db", "web"], "Succeeded", "no task on 1 of the run's 2 hosts: 127.0.0.3", id="one play matches"),
    ],
)
async def test_a_playbook_that_matches_none_of_the_hosts_fails(patterns, reason, words):
    inventory = {"hosts": ["127.0.0.2", "127.0.0.3"], "groups": {"web": ["127.0.0.2"]}}
    result, output = await carry_out(job(inventory=inventory), plays(*patterns))
    assert (result.reason, words in result.message) == (reason, True), (result, output)


async def test_the_failure_that_was_not_rescued_is_blamed():
    def fail(name, **more):
        return {"name": name, "fail": {"msg": f"{name} broke"}, **more}

    def rescued(task):
        return {"block": [task], "rescue": [HELLO]}

    files = play(
        rescued(fail("earlier")),
        fail("ignored", ignore_errors=True),
        {"block": [fail("real")], "always": [rescued({"include_tasks": "later.yml"}), fail("tidying")]},
    )
    result, output = await carry_out(job(), files | {"later.yml": [fail("later")]})
    assert result.message == "1 of 1 hosts failed. 127.0.0.1: task 'real': real broke", output
    assert "later broke" in output


def project(seen):
    shown = (
        "{{ [reboot_allowed, tier, zone, rack | default(none), beside, label, group_names, ansible_host,"
        " ansible_play_hosts_all, groups.web, hostvars.web3.ansible_host] | to_json }}"
    )
    note = {"copy": {"dest": f"{seen}/{{{{ inventory_hostname }}}}", "content": shown}}
    reboot = {"debug": {"msg": "REBOOTING {{ inventory_hostname }}"}, "when": "reboot_allowed"}
    return play(note, reboot, vars={"ansible_python_interpreter": sys.executable}) | {
        "ansible.cfg": CONFIG,
        "inventory/10-web": (
            "localhost ansible_connection=local\n"
            "[web]\nweb1 ansible_host=127.0.0.2 rack=7\nweb2\nweb3 ansible_host=127.0.0.9\n"
            "[prod:children]\nweb\n[prod:vars]\ntier=prod\nzone=a\n"
        ),
        "inventory/20-db.yml": {"db": {"hosts": {"127.0.0.4": {"tier": "db", "zone": "c"}}}},
        "inventory/group_vars/all.yml": {"reboot_allowed": True, "label": "{{ inventory_hostname }}/{{ tier }}"},
        "inventory/group_vars/web": {"reboot_allowed": False},
        "inventory/host_vars/web2/main.yml": {"last": 3, "ansible_host": "127.0.0.{{ last }}", "zone": "b"},
        "group_vars/all.yml": {"beside": "all"},
        "group_vars/prod.yml": {"beside": "prod"},
    }


async def test_a_projects_inventory_applies_as_under_ansible_playbook(tmp_path):
    ours, theirs, checkout = (tmp_path / name for name in ("ours", "theirs", "checkout"))
    for folder in (ours, theirs):
        folder.mkdir()
    for name, content in project(theirs).items():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).write_text(content if isinstance(content, str) else json.dumps(content))
    command = [Path(process.sys.executable).with_name("ansible-playbook"), "site.yml", "--limit=web1,web2,127.0.0.4"]
    env = os.environ | {"HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
    subprocess.run(command, cwd=checkout, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True)  # noqa: ASYNC221

    result, output = await carry_out(job(inventory={"hosts": ["127.0.0.2", "127.0.0.3", "127.0.0.4"]}), project(ours))
    assert (result.message, [entry.host for entry in result.recap]) == (
        "The playbook succeeded.",
        ["127.0.0.4", "web1", "web2"],
    ), output
    seen = [{file.name: json.loads(file.read_text()) for file in folder.iterdir()} for folder in (ours, theirs)]
    assert seen[0] == seen[1] and seen[0]["web2"][:3] == [False, "prod", "b"]
    assert "REBOOTING web" not in output and "REBOOTING 127.0.0.4" in output


async def test_a_projects_inventory_leads_only_to_the_runs_hosts_with_the_runs_login():
    password = "{{ 6 * 7 }}-secret"
    shown = (
        "{{ inventory_hostname }}={{ ansible_host }},{{ ansible_ssh_host }}:{{ ansible_port }} as {{ ansible_user }}"
        " [{{ ansible_ssh_common_args }}] {{ ansible_ssh_pass | length }} {{ group_names | join('+') }} {{ role }}"
    )
    files = play(
        {"meta": "refresh_inventory"},
        {"debug": {"msg": shown}},
        {"raw": "true", "delegate_to": "localhost"},
        {"raw": "true", "delegate_to": "other"},
    )
    files["site.yml"][:0] = play({"debug": {"msg": "on the runner, {{ role }}"}}, hosts="localhost")["site.yml"]
    theirs = {"ansible_host": "127.0.0.8", "ansible_ssh_host": "127.0.0.8", "ansible_port": 2, "ansible_user": "alice"}
    files |= {
        "ansible.cfg": f"{CONFIG}run_vars_plugins = start\n",
        "inventory": "localhost role=control\nother ansible_host=127.0.0.9 ansible_port=1\n[web]\n127.0.0.2\n",
        "group_vars/all.yml": {"ansible_ssh_pass": "x", "ansible_ssh_common_args": "-J 127.0.0.7:1"},
        "group_vars/canary.yml": {"role": "canary", "ansible_ssh_host": "127.0.0.8"},
        "host_vars/127.0.0.2.yml": theirs,
    }
    hosts = ["127.0.0.2", "127.0.0.3"]
    task = job(inventory={"hosts": hosts, "groups": {"canary": hosts}, "port": 1})
    result, output = await carry_out(task, files, username="ops", password=password)
    assert f"127.0.0.2=127.0.0.2,127.0.0.2:1 as ops [] {len(password)} canary+web canary" in output, output
    assert f"127.0.0.3=127.0.0.3,127.0.0.3:1 as ops [] {len(password)} canary canary" in output
    assert "on the runner, control" in output and "replaces the project's ansible_host" in output
    assert result.reason == "PlaybookFailed" and "127.0.0.9 is not among the run's hosts" in result.message, output


@pytest.mark.parametrize(
    ("inventory", "words"),
    [
        pytest.param(None, "names the inventory inventory, which is not among", id="missing"),
        pytest.param("[web\n", "could not read the inventory", id="does not parse"),
        pytest.param("[web]\nweb1.test\n", "only by name, such as web1.test", id="may be listed by its name"),
        pytest.param("a:2 ansible_host=127.0.0.1\nb:3 ansible_host=127.0.0.1", "neither on port 22", id="two ports"),
    ],
)
async def test_nothing_runs_if_the_inventorys_variables_cannot_be_told(inventory, words):
    files = play(HELLO) | {"ansible.cfg": CONFIG} | ({"inventory": inventory} if inventory else {})
    result, output = await carry_out(job(), files)
    assert (result.reason, words in result.message, "hello" in output) == ("InventoryInvalid", True, False), output


@pytest.mark.parametrize(("group", "reason"), [("canary", "InventoryInvalid"), ("web", "Succeeded")])
async def test_only_a_group_of_the_inventory_places_a_host_that_it_may_know_by_name(group, reason):
    files = play(HELLO) | {"ansible.cfg": CONFIG, "inventory": "[web]\nweb1.test\n"}
    result, output = await carry_out(job(inventory={"hosts": ["127.0.0.2"], "groups": {group: ["127.0.0.2"]}}), files)
    assert result.reason == reason, output


async def test_a_project_in_a_folder_of_its_repository_has_its_inventory():
    files = {
        "ops/ansible.cfg": CONFIG,
        "ops/inventory": "[web]\n127.0.0.1\n[web:vars]\ntier=prod\n",
        "ops/plays/site.yml": play({"debug": {"msg": "tier {{ tier }}"}}, hosts="web")["site.yml"],
    }
    task = job().model_copy(update={"play": work.Play(path="ops/plays/site.yml")})
    result, output = await carry_out(task, files)
    assert (result.reason, "tier prod" in output) == ("Succeeded", True), output


async def test_a_play_against_a_cluster_has_the_inventorys_variables_too():
    task = work.Job(
        id="0" * 24, type=work.KUBERNETES, timeout=60, endpoint="https://127.0.0.1:1", play=work.Play(path="site.yml")
    )
    files = play({"debug": {"msg": "tier {{ tier }}"}}) | {
        "ansible.cfg": CONFIG,
        "inventory": "web1.test\n[all:vars]\ntier=prod\n",
    }
    result, output = await carry_out(task, files)
    assert ([entry.host for entry in result.recap], "tier prod" in output) == (["localhost"], True), output


async def test_ssh_goes_to_the_checked_address_whatever_the_inventory_says():
    files = play({"raw": "true"}, connection="ssh") | {
        "ansible.cfg": CONFIG,
        "inventory": "[web]\nweb1 ansible_host=127.0.0.2\n",
        "host_vars/web1.yml": {"ansible_ssh_port": 2, "ansible_ssh_common_args": "-o HostName=127.0.0.8"},
    }
    task = job(inventory={"hosts": ["127.0.0.2"], "port": 1})
    result, output = await carry_out(task, files, username="ops", password="hunter22")
    assert (result.reason, "web1: " in result.message) == ("HostsUnreachable", True), output
    assert "127.0.0.2 port 1: Connection refused" in result.message
