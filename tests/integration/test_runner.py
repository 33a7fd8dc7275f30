"""The process engine, with the real Ansible, kubectl and helm."""

import asyncio
import base64
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from legation.api.login import Login
from legation.protocol import work
from legation.sandbox import programs
from tests.rig import containers
from tests.rig.api import eventually
from tests.rig.authorities import answering, chain
from tests.rig.runner import carry_out, job, play
from tests.rig.world import run

pytestmark = pytest.mark.usefixtures("shipped_python")

HOSTILE = "{{ lookup('pipe', 'echo evaluated') }}"


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    with tempfile.TemporaryDirectory() as folder:  # pytest's are too long for ssh's sockets
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)
        assert list(Path(folder).iterdir()) == []


async def test_text_stays_text_and_secrets_are_masked(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the agent's own")
    password = f'pä"ss\\{HOSTILE}'
    values = {"a": HOSTILE, "b": [{"c": HOSTILE}, "007", "yes", 1, None, "😀\n"], "d": {"__ansible_vault": "x"}}
    seen = (
        "{{ [a, b, d.keys() | list, group_names, ansible_password, ansible_become_password, ansible_host] | to_json }}"
    )
    files = play(
        {"copy": {"dest": str(tmp_path / "seen"), "content": seen}, "check_mode": False},
        {"file": {"path": str(tmp_path / "unchecked"), "state": "directory"}},
        {"debug": {"msg": "{{ ansible_password }} {{ ('Basic' ~ ansible_password) | b64encode }}"}},
        {"debug": {"msg": "own=[{{ lookup('env', 'AWS_SECRET_ACCESS_KEY') }}]"}},
        {"include_role": {"name": "fetched"}},
        {"include_role": {"name": "acme.tools.greet"}},
        {"fail": {"msg": "with {{ ansible_password }}"}},
    )
    files[".legation/roles/fetched/tasks/main.yml"] = [{"debug": {"msg": "from Galaxy"}}]
    files[".legation/collections/ansible_collections/acme/tools/roles/greet/tasks/main.yml"] = [{"debug": None}]
    inventory = {"hosts": ["0x7f.1"], "groups": {HOSTILE: ["0x7f.1"], "all": [], "plugin": ["0x7f.1"]}}
    result, output = await carry_out(
        job(inventory=inventory, extra_vars=values, check=True), files, password=password, become_password="0123"
    )
    assert (result.reason, result.message) == (
        "PlaybookFailed",
        "1 of 1 hosts failed. 0x7f.1: task 'fail': with ********",
    ), output
    assert [(entry.host, entry.ok, entry.changed, entry.failed) for entry in result.recap] == [("0x7f.1", 8, 2, 1)]
    expected = [HOSTILE, values["b"], ["__ansible_vault"], ["plugin", HOSTILE], password, "0123", "127.0.0.1"]
    assert json.loads((tmp_path / "seen").read_text()) == expected
    assert not (tmp_path / "unchecked").exists()
    assert all(text in output for text in ('"msg": "******** ', "own=[]", "from Galaxy", "Hello world"))
    assert "ss\\" not in output and base64.b64encode(f"Basic{password}".encode()).decode()[10:30] not in output


async def test_a_play_against_a_cluster_runs_on_localhost_with_its_kubeconfig():
    shown = "{{ lookup('file', lookup('env', 'K8S_AUTH_KUBECONFIG')) }}"
    task = work.Job(
        id="0" * 24, type=work.KUBERNETES, timeout=60, endpoint="https://127.0.0.1:1", play=work.Play(path="site.yml")
    )
    result, output = await carry_out(task, play({"debug": {"msg": shown}}), token="a-short-lived-token")
    assert (result.succeeded, [entry.host for entry in result.recap]) == (True, ["localhost"]), output
    assert "https://127.0.0.1:1" in output and "short-lived" not in output


@pytest.mark.parametrize("connection", ["ssh", "winrm"])
async def test_a_host_that_does_not_answer_is_unreachable(connection):
    files = play({"raw": "true"}, connection="ssh")
    task = job(inventory={"port": 1, "connection": connection})
    result, output = await carry_out(task, files, username="ops", password="hunter22")
    assert (result.reason, result.recap[0].unreachable) == ("HostsUnreachable", 1), output
    assert "refused" in result.message


async def test_a_playbook_that_does_not_parse_or_is_missing_fails():
    result, output = await carry_out(job(), {"site.yml": "- hosts: [\n"})
    assert result.reason == "PlaybookFailed" and "YAML" in output
    assert "no playbook site.yml" in (await carry_out(job(), {"other.yml": ""}))[0].message


def lingering(mark):
    """A play that starts a daemon, which writes its ID into `mark`, and then waits."""
    return play({"raw": f"(setsid sh -c 'echo $$ >{mark}.new; mv {mark}.new {mark}; exec sleep 99' &); sleep 99"})


def is_gone(mark):
    try:
        return psutil.Process(int(mark.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_output_is_live_and_cancelling_ends_even_a_daemon(tmp_path):
    output, mark = [], tmp_path / "pid"
    running = asyncio.create_task(carry_out(job(), lingering(mark), output))
    await asyncio.to_thread(eventually, lambda: mark.exists() and "TASK [raw]" in "".join(output))
    running.cancel()
    await asyncio.wait([running], timeout=2.5)
    assert running.cancelled()
    eventually(lambda: is_gone(mark), 2)


async def test_cancelling_leaves_no_password_in_shared_memory():
    def shared():
        return [file for file in Path("/dev/shm").glob("psm_*") if password.encode() in file.read_bytes()]

    password, connected = os.urandom(8).hex(), asyncio.Queue()
    async with await asyncio.start_server(lambda _, writer: connected.put_nowait(writer), "127.0.0.1") as silent:
        task = job(inventory={"port": silent.sockets[0].getsockname()[1]})
        running = asyncio.create_task(carry_out(task, play({"raw": "true"}, connection="ssh"), password=password))
        writer = await asyncio.wait_for(connected.get(), 60)
        assert shared() or sys.platform != "linux"
        running.cancel()
        await asyncio.wait([running])
        writer.close()
    assert not shared()


async def test_a_run_is_stopped_at_its_timeout():
    result, _ = await carry_out(job(timeout=1), play({"raw": "sleep 99"}))
    assert (result.succeeded, result.reason) == (False, "TimedOut")


def test_the_job_dies_with_the_agent(tmp_path, scratch):
    mark = tmp_path / "pid"
    script = f"import {__name__} as t; t.asyncio.run(t.carry_out(t.job(), t.lingering({str(mark)!r})))"
    env = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen([sys.executable, "-c", script], env=env, cwd=Path(__file__).parents[2]) as agent:
        try:
            eventually(mark.exists, 60)
        finally:
            agent.send_signal(signal.SIGKILL)
    eventually(lambda: is_gone(mark) and not any(scratch.iterdir()), 5)


async def test_steps_work_on_a_real_cluster_and_what_is_gone_is_no_failure(hub, world, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{programs.ensure()}{os.pathsep}{os.environ['PATH']}")
    name, kubectl = world.namespace, hub.target.kubectl
    kubectl("create", "serviceaccount", name)
    kubectl("create", "clusterrolebinding", name, "--clusterrole=cluster-admin", f"--serviceaccount=default:{name}")
    login = Login(hub.target.url, hub.target.ca.read_text(), kubectl("create", "token", name).strip())
    (chart := tmp_path / "note/templates").mkdir(parents=True)
    (chart / "../Chart.yaml").write_text("{apiVersion: v2, name: note, version: 1.0.0}")
    note = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: note}\ndata: {{ toJson .Values }}"
    (chart / "note.yaml").write_text(note)
    run("helm", "package", chart.parent, env=world.env, cwd=chart)
    run("helm", "push", "note-1.0.0.tgz", f"oci://{hub.registry}/{name}", "--plain-http", env=world.env, cwd=chart)

    async def steps(*given):
        task = work.Job(id="0" * 24, type=work.KUBERNETES, timeout=60, endpoint=login.server, steps=given)
        return await carry_out(task, ca=login.ca, token=login.token)

    release, there = {"release": "note", "namespace": name}, hub.cluster.within(name)
    source = {"chart": f"oci://{hub.registry}/{name}/note", "version": "1.0.0", "plainHTTP": True}
    plain = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "plain", "namespace": name}}
    unknown = plain | {"apiVersion": "absent.test/v1"}
    result, output = await steps(
        {"helmUpgrade": release | source | {"values": {"text": "😀 --set"}}},
        {"apply": {"manifests": [plain]}},
        {"apply": {"manifests": [unknown]}},
        {"helmUninstall": release},
    )
    assert result.reason == "StepFailed" and result.message.startswith("Step 3 of 4: apply 1 object failed"), output
    assert there.get("ConfigMap", "note")["data"] == {"text": "😀 --set"} and "configmap/plain" in output
    result, output = await steps({"delete": {"manifests": [unknown, plain, plain]}}, *[{"helmUninstall": release}] * 2)
    assert result.succeeded and output.count("==> Step") == 3, (result, output)
    assert not any(there.status_of("GET", there.path("ConfigMap", gone)) == 200 for gone in ("note", "plain"))


async def test_a_playbooks_modules_accept_a_ca_as_on_eks_and_get_no_proxy_in_a_form_that_they_know(
    tmp_path, monkeypatch
):
    trusted, pair = chain("as on EKS")
    (ca := tmp_path / "ca.crt").write_text(trusted)
    monkeypatch.setenv("no_proxy", "127.0.0.1, *.corp.test")
    with answering(pair) as host:
        script = (
            "import os, ssl, urllib.request;"
            f"context = ssl.create_default_context(cafile='{ca}');"
            "context.verify_flags |= ssl.VERIFY_X509_STRICT;"  # as Python 3.13 and urllib3 do
            f"urllib.request.urlopen('https://{host}', context=context);"
            "assert os.environ['no_proxy'] == '127.0.0.1,.corp.test'"
        )
        result, output = await carry_out(job(), play({"command": {"argv": [sys.executable, "-c", script]}}))
    assert (result.succeeded, "changed=1" in output) == (True, True), output


async def test_these_tests_run_the_ansible_core_that_the_image_ships():
    _, output = await carry_out(job(), play({"debug": {"msg": "ansible-core=={{ ansible_version.full }}"}}))
    (shipped,) = (pin for pin in containers.locked(containers.ROOT / "requirements.lock") if "ansible-core" in pin)
    assert shipped in output
