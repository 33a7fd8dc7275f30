"""Sealed delivery, and a change of the hub's CA or address, through real charts to the real agent."""

import base64
import json
from datetime import timedelta

import yaml

from legation import pki
from legation.api import kubeconfig, times
from legation.protocol import sealing
from legation.sandbox.kubelet import process_name
from tests.rig import scenarios
from tests.rig.api import decoded, eventually, refused
from tests.rig.pulling import tokens_in


def test_a_sealed_target_reports_and_its_cluster_stores_no_token(hub, world, cluster):
    def in_flux():
        return tokens_in(json.dumps(cluster.get("Secret", "solar-agent-agent")).encode())

    plain = scenarios.join(world, cluster)
    assert (in_flux(), world.answer_to(plain)) == ({plain}, 200)
    agent = process_name(f"{world.namespace}-agent", "agent")
    process = hub.processes.find(agent)

    def set_recipient(api, recipient):
        api.patch("Target", "edge", {"spec": {"credentialRecipient": recipient}})

    editor = world.user("editor", ("get patch", "targets"))
    refused(403, "needs `get` on Secret", set_recipient, editor, sealing.recipient_of(sealing.new_key()))
    refused(422, "credentialRecipient", set_recipient, world.api, "age1qqq")
    refused(400, "not a usable", set_recipient, world.api, "00" * 32)
    refused(400, "not a usable", world.api.create, "Target", "other", spec={"credentialRecipient": "00" * 32})

    join = ["target", "join", "edge", f"--namespace={world.namespace}", f"--flux-namespace={world.namespace}"]
    join += ["--interval=5s", "--sealed"]
    printed = world.legation(*join)
    key = decoded(next(body for body in yaml.safe_load_all(printed.stdout) if body["kind"] == "Secret"))["key"]
    assert sealing.recipient_of(key) in printed.stderr
    assert key not in printed.stderr
    again = world.legation(*join, check=False)
    assert (again.returncode, again.stdout, "--replace-key" in again.stderr) == (1, "", True)
    assert world.api.get("Target", "edge")["spec"]["credentialRecipient"] == sealing.recipient_of(key)
    refused(403, "needs `get` on Secret", set_recipient, editor, None)

    # The chart arrives before the key, and the old token goes on working meanwhile.
    sealed = world.token(serial=2)
    eventually(lambda: "it is sealed, and there is no key" in hub.processes.log(agent).read_text())
    scenarios.reports_with(world, plain)
    assert world.serials() == [1, 2]
    hub.target.kubectl("apply", "--filename=-", stdin=printed.stdout)
    scenarios.reports_with(world, sealed)
    eventually(lambda: world.serials() == [2])
    assert not in_flux()
    assert hub.processes.find(agent) == process
    assert key not in hub.processes.log(agent).read_text()

    config = yaml.safe_load(decoded(world.secret())["kubeconfig"])["clusters"][0]["cluster"]
    digest = kubeconfig.hub_digest(config["server"], base64.b64decode(config["certificate-authority-data"]))
    assert world.api.get("TargetReport", "edge")["spec"]["hubDigest"] == digest


def test_a_changed_ca_reaches_plain_and_sealed_charts_with_the_same_token(hub, world):
    key = sealing.new_key()
    world.with_agent()
    tokens = {
        "plain": world.target("plain", delivered=True),
        "sealed": world.target("sealed", delivered=True, credentialRecipient=sealing.recipient_of(key)),
    }
    before = {name: world.delivery("agent", name=name) for name in tokens}

    hub.wait_until_idle()
    writes = hub.writes(world.namespace)
    with hub.operator_down():
        pass
    hub.wait_until_idle()
    assert {name: world.delivery("agent", name=name) for name in tokens} == before
    assert hub.writes(world.namespace) == writes

    file = hub.pods / "operator/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"
    old = file.read_bytes()
    both = old + pki.new_authority("next", now=times.now(), lifetime=timedelta(days=1)).certificate
    try:
        file.write_bytes(both)
        for name, token in tokens.items():
            secret = world.wrapper(world.delivery("agent", name=name, after=before[name]))["Secret"]
            content = yaml.safe_load(decoded(secret)["values.yaml"])["apiserverKubeconfig"]["content"].encode()
            if name == "sealed":
                purpose = kubeconfig.purpose((world.namespace, name))
                content = sealing.unseal(kubeconfig.sealed_parts(content)[1], key, purpose)
            assert content.decode() == decoded(world.secret(name, serial=1))["kubeconfig"]
            assert base64.b64encode(both) in content
            assert token.encode() in content
    finally:
        file.write_bytes(old)
    eventually(lambda: base64.b64encode(both).decode() not in decoded(world.secret("plain"))["kubeconfig"])
