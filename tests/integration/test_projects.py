"""A project with its own inventory, vault and settings, in the real runner with the real Ansible."""

import socket
import sys

import pytest

from legation.agent.execution import ProcessEngine, execute
from legation.protocol import work
from tests.rig import project
from tests.rig.runner import WORKER, carry_out, job, play, read_and_carry_out, tree

pytestmark = pytest.mark.usefixtures("shipped_python")

HELLO = {"debug": {"msg": "hello"}}


async def test_a_project_gives_the_recap_that_ansible_playbook_gives(tmp_path, shipped_python):
    files = project.shop("127.0.0.2", "127.0.0.3", "ansible_connection=local")
    theirs = project.ansible_playbook(
        project.checkout(tmp_path / "checkout", files),
        *("site.yml", *project.FLAGS, "-e", f"root={tmp_path}/theirs"),
        python=shipped_python,
    )
    result, output = await read_and_carry_out(
        files,
        {"path": "inventories/production"},
        limit="eu:!web-03",
        tags=["patch"],
        skip_tags=["reboot"],
        diff=True,
        extra_vars={"root": f"{tmp_path}/ours"},
        vault_passwords=project.VAULTS,
    )
    assert (result.reason, project.counts(entry.wire() for entry in result.recap)) == ("Succeeded", theirs), output
    assert sorted(theirs) == ["db-01", "web-01", "web-02"] and theirs["web-02"]["ignored"] == 1
    assert "+name=web-01 tier=any" in output and "DATA" in output and "RUNNING HANDLER" in output
    assert output.count("[Overridden: vault_identity_list in ansible.cfg") == 1


async def test_each_setting_that_cannot_hold_is_named_and_ssh_reaches_only_the_runs_hosts():
    files = play(
        {"raw": "true", "ignore_unreachable": True}, {"raw": "true", "delegate_to": "other"}, connection="ssh"
    ) | {
        "ansible.cfg": (
            "[defaults]\ninventory = hosts\nask_vault_pass = yes\nvault_password_file = ~/.vault\nlog_path = /a/b\n"
            "stdout_callback = community.general.yaml\nhost_key_checking = False\nprivate_key_file = ~/.ssh/id\n"
            "fact_caching = redis\nforks = 3\n[ssh_connection]\nssh_args = -o ProxyCommand='touch %h'\npipelining = 1\n"
        ),
        "hosts": (
            "web ansible_host=ops@127.0.0.2 ansible_port=1 ansible_ssh_private_key_file=~/.ssh/web\n"
            "other ansible_host=127.0.0.9\n[all:vars]\nansible_ssh_common_args='-J 127.0.0.7:1'\n"
        ),
    }
    result, output = await read_and_carry_out(files, limit="web", username="ops")
    named = [
        line.removeprefix("[Overridden: ").split()[0].strip(",") for line in output.splitlines() if "[Overr" in line
    ]
    assert sorted(named) == [
        *("ansible_ssh_common_args", "ansible_ssh_private_key_file", "ask_vault_pass", "fact_caching"),
        *("host_key_checking", "log_path", "private_key_file", "ssh_args", "stdout_callback", "vault_password_file"),
    ], output
    assert "connect to host 127.0.0.2 port 1: Connection refused" in output
    assert result.reason == "HostsUnreachable" and "127.0.0.9.is-not-among-the-runs-hosts" in result.message


async def test_an_inventorys_script_runs_with_no_network_until_the_run_itself():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = (
            f"#!{sys.executable}\nimport json, socket\n"
            f"try:\n    socket.socket().connect({listener.getsockname()})\n    name = 'open'\n"
            "except OSError:\n    name = 'closed'\n"
            "print(json.dumps({'web': [name], '_meta': {'hostvars': {name: {'ansible_connection': 'local'}}}}))\n"
        )
        result, output = await read_and_carry_out(play(HELLO) | {"hosts.py": script}, {"path": "hosts.py"})
    assert "[The run's hosts: closed.]" in output and "hello" not in output
    assert result.reason == "InventoryInvalid" and "now yields other hosts" in result.message


@pytest.mark.parametrize(
    ("files", "given", "reason", "words"),
    [
        pytest.param({}, {}, "InventoryInvalid", "names the inventory inv, which is not among", id="missing"),
        pytest.param({"inv": "[web\n"}, {}, "InventoryInvalid", "inv could not be parsed", id="does not parse"),
        pytest.param(
            {"inv/hosts": "127.0.0.2\n", "inv/aws_ec2.yml": "plugin: amazon.aws.aws_ec2\n"},
            {},
            "InventoryInvalid",
            "a dynamic inventory has no network",
            id="a dynamic source is not left out",
        ),
        pytest.param({"inv": "127.0.0.2\n"}, {"limit": "wbe"}, "NoHostsMatched", "no hosts to target", id="limit"),
        pytest.param({"inv": "a ansible_host='b;c'\n"}, {}, "InventoryInvalid", "a the address 'b;c'", id="address"),
        pytest.param({"inv": "a ansible_host=169.254.1.1\n"}, {}, "PolicyDenied", "no run may reach", id="link-local"),
    ],
)
async def test_an_inventory_that_cannot_be_used_is_refused_with_its_cause(files, given, reason, words):
    result, output = await carry_out(
        job(inventory={"hosts": [], "source": {"path": "inv"}}, **given), play(HELLO) | files
    )
    assert (result.reason, words in result.message, result.listing) == (reason, True, None), (result, output)


async def test_no_value_of_a_secret_reaches_the_output_the_result_or_a_command_line(tmp_path):
    variables = {
        "api_key": 'k\'ey "{{ 6 * 7 }}" é',
        "pem": "first line of it\nsecond line of it\n",
        "where": "127.0.0.77",
        "jwt": "a-long-token-" * 20,
        "name": "a name that Ansible warns of, and then quotes the lines around it",
    }
    files = play(
        {"assert": {"that": ["api_key | length == 20", "pem.endswith('\\n')"]}},
        {"shell": "echo {{ api_key | quote }} {{ api_key | b64encode }} {{ api_key | urlencode }}"},
        {"copy": {"content": "{{ pem }}", "dest": str(tmp_path / "pem")}},
        {"shell": f"cat /proc/[0-9]*/cmdline >{tmp_path}/commands; true"},
        {"name": "use {{ api_key }}", "fail": {"msg": "{{ api_key }} {{ pem }}"}},
        vars={"ansible_python_interpreter": sys.executable},
    )
    result, output = await read_and_carry_out(
        files,
        {"inline": "web ansible_host='{{ where }}'"},
        diff=True,
        verbosity=3,
        variables=variables,
        vault_passwords={"dev": "vault-passphrase"},
    )
    assert [(one.task, one.message) for one in result.failures] == [("use ********", "******** ********")], output
    seen = output + result.model_dump_json() + (tmp_path / "commands").read_text(errors="replace")
    assert [
        part for part in ("6 * 7", "6%20", "line of it", "127.0.0.77", "vault-passphrase", "long-token") if part in seen
    ] == []
    assert "--vault-id=dev@" in seen and (tmp_path / "pem").read_text() == variables["pem"]


async def test_the_result_names_each_failure_and_the_hosts_that_never_had_their_turn():
    tasks = [
        {"name": "install", "command": "sh -c 'echo no {{ item }} >&2; exit 1'", "loop": ["vim"], "when": "first"},
        {"name": "hidden", "fail": {"msg": "the cause"}, "no_log": True},
    ]
    files = play(*tasks, hosts="web", serial=2, vars={"first": "{{ inventory_hostname == 'a' }}"})
    files["site.yml"] += play(HELLO, hosts="{{ target | default('db') }}")["site.yml"]
    inline = "unplayed\n[web]\na\nb\nc\n[db]\nd\n[all:vars]\nansible_connection=local\n"
    result, output = await read_and_carry_out(files, {"inline": inline})
    assert [(one.host, one.task, one.message.split()[-2:]) for one in result.failures] == [
        ("a", "install", ["no", "vim"]),
        ("b", "hidden", ["the", "cause"]),
    ], output
    assert result.failures[1].message == "no_log hides the cause"
    assert [(one.host, one.failed, one.unfinished) for one in result.recap] == [
        *(("a", 1, None), ("b", 1, None), ("c", 0, True), ("d", 0, True))
    ]


async def test_a_limit_narrows_the_hosts_that_a_run_lists_and_adds_none_of_the_projects():
    files = play(HELLO) | {
        "ansible.cfg": "[defaults]\ninventory = hosts\n",
        "hosts": "[web]\na ansible_host=127.0.0.2\nb ansible_host=127.0.0.3\nc ansible_host=127.0.0.4\n",
    }
    result, output = await carry_out(job(inventory={"hosts": ["127.0.0.2", "127.0.0.3"]}, limit="web:!b"), files)
    assert (result.message, [one.host for one in result.recap]) == ("The playbook succeeded.", ["a"]), output


async def test_a_runner_that_would_leave_out_the_limit_runs_nothing():
    class Released(ProcessEngine):
        """The first release's runner takes only `playbook` from a plan, and says nothing of projects."""

        async def run(self, launch, stdout, stderr):
            self.plan = launch.plan
            stderr(b'{"reason": "Succeeded", "message": "0 of 0 steps succeeded."}')

    task, engine = job(limit="web").model_copy(update={"needs_projects": True}), Released()
    result = await execute(task, work.Credentials(), tree(play(HELLO)), engine=engine, limits=WORKER, emit=print)
    assert result.reason == "Unsupported" and b'"playbook": null' in engine.plan
