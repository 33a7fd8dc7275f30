"""What the agent admits, and the commands that it builds. No runner starts, and nothing is connected to."""

import json
import socket

import pytest
from pydantic import ValidationError

from legation.agent.execution import ContainerEngine, Limits, execute
from legation.api.steps import Step
from legation.protocol import work
from legation.protocol.policy import KubernetesPolicy, Policy
from legation.protocol.verdict import Verdict

IMAGE = f"registry.test/legation-kubernetes@sha256:{'0' * 64}"
K8S = KubernetesPolicy(image=IMAGE, signer={"publicKey": "-----BEGIN PUBLIC KEY-----"})
VERIFIED = Verdict(subject=K8S.signer.vouching_for(IMAGE), passed=True)
NARROW, WIDE = Policy.standard(["10.0.0.0/8", "fd01::/16"], K8S), Policy.standard(["0.0.0.0/0", "::/0"], K8S)
NAMES = {
    "web.test": ["fd01::7", "10.0.0.7"],
    "split.test": ["10.0.0.7", "192.0.2.1"],
    "sly.test": ["10.0.0.7", "169.254.169.254"],
}
UNINSTALL = {"helmUninstall": {"release": "a", "namespace": "b"}}


@pytest.fixture(autouse=True)
def names(monkeypatch):
    def lookup(host, port, flags=0, **options):
        listed = [host] if flags else NAMES.get(host, [host])
        return [entry for name in listed for entry in real(name, port, flags=socket.AI_NUMERICHOST, **options)]

    real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lookup)


class Recorder:
    def __init__(self, said=b'{"reason": "Succeeded", "message": ""}'):
        self.launch, self._said = None, said

    async def run(self, launch, stdout, stderr):
        self.launch, self.plan = launch, json.loads(launch.plan)
        stderr(self._said)


def ansible(*hosts, **more):
    inventory = work.Inventory(hosts=hosts, **more)
    return work.Job(id="0" * 24, type=work.ANSIBLE, timeout=9, inventory=inventory, play=work.Play(path="site.yml"))


def cluster(*steps, endpoint="https://192.0.2.1:6443", play=None):
    return work.Job(id="0" * 24, type=work.KUBERNETES, timeout=9, endpoint=endpoint, steps=steps, play=play)


def chart(chart, **more):
    return {"helmUpgrade": {"release": "a", "namespace": "b", "version": "1.0.0", "chart": chart, **more}}


async def attempt(job, policy, verdict=VERIFIED, *, loopback=False, engine=None):
    engine, credentials = engine or Recorder(), work.Credentials(token="the-token")
    limits = Limits(policy, verdict, loopback)
    return await execute(job, credentials, b"", engine=engine, limits=limits, emit=print), engine


@pytest.mark.parametrize("policy", [WIDE, None])
@pytest.mark.parametrize(
    "host",
    [
        *("169.254.169.254", "0xa9fea9fe", "2852039166", "0251.254.43518", "::ffff:169.254.169.254", "sly.test"),
        *("64:ff9b::a9fe:a9fe", "Metadata.Google.Internal.", "168.63.129.16", "100.100.100.200", "fd00:ec2::254"),
        *("fe80::1", "0", "0.0.0.0", "::", "127.0.0.1", "127.1", "::1", "::ffff:7f00:1"),
    ],
)
async def test_the_deny_list_holds_whatever_the_policy(host, policy):
    endpoint = f"https://[{host}]" if ":" in host else f"https://{host}"
    for job in (ansible(host), cluster(UNINSTALL, endpoint=endpoint)):
        result, engine = await attempt(job, policy)
        assert (result.reason, engine.launch) == ("PolicyDenied", None)
        local = host in ("127.0.0.1", "127.1", "::1", "::ffff:7f00:1")
        assert (await attempt(job, policy, loopback=True))[0].succeeded == local


@pytest.mark.parametrize(
    ("job", "why", "worker_may"),
    [
        (ansible("10.0.0.1", "192.0.2.1"), "192.0.2.1 is outside", True),
        (ansible("split.test"), "split.test (192.0.2.1) is outside", True),
        (ansible("10.0.0.1", port=23), "port 23", True),
        (ansible("10.0.0.1", groups={"web": ["192.0.2.1"]}), "not among the run's hosts", False),
        (ansible("10.0.0.1").model_copy(update={"type": "agent_shell"}), "agent_shell", False),
        (ansible("10.0.0.1").model_copy(update={"endpoint": "https://192.0.2.1"}), "does not know", False),
        (cluster(play=work.Play(path="site.yml"), endpoint="https://192.0.2.1:8443"), "port 8443", True),
        (cluster(UNINSTALL, endpoint="https://192.0.2.1:8443"), "port 8443", True),
        (cluster(UNINSTALL, endpoint="http://192.0.2.1:443"), "https://", False),
        (cluster(chart("oci://192.0.2.2:5000/charts/x")), "port 5000", True),
        (cluster(chart("oci://192.0.2.2/charts/x", plainHTTP=True)), "port 80", True),
        (cluster(chart("oci://sly.test/charts/x")), "metadata", False),
        (cluster(chart("x", repository="https://169.254.169.254")), "metadata", False),
        (cluster(chart("project")), "names no host", False),
        (cluster(chart("oci://192.0.2.2/x", repository="https://192.0.2.2")), "or a name together", False),
        (cluster({}), "exactly one", False),
        (cluster(UNINSTALL | {"apply": {"manifests": [{}]}}), "exactly one", False),
    ],
)
async def test_a_refusal_says_why(job, why, worker_may):
    result, engine = await attempt(job, NARROW)
    assert (result.reason, why in result.message, engine.launch) == ("PolicyDenied", True, None), result
    assert (await attempt(job, None, Verdict()))[0].succeeded == worker_may


async def test_the_address_that_was_checked_is_the_one_that_is_used():
    _, engine = await attempt(ansible("web.test", "012.1"), NARROW)
    assert engine.plan["playbook"]["machines"]["addresses"] == {"web.test": "10.0.0.7", "012.1": "10.0.0.1"}
    network = engine.launch.network
    assert (network["ranges"], network["ports"], network["dns"]) == (
        ["10.0.0.0/8", "fd01::/16"],
        [22, 5985, 5986],
        False,
    )
    assert (await attempt(ansible("unknown.test"), NARROW))[0].reason == "HostsUnreachable"


async def test_kubernetes_work_runs_only_in_the_verified_image():
    other = Verdict(subject=K8S.signer.vouching_for(IMAGE[:-1] + "1"), passed=True)
    for verdict in (Verdict(), other, VERIFIED.model_copy(update={"passed": False})):
        assert (await attempt(cluster(UNINSTALL), NARROW, verdict))[0].reason == "ImageUnverified"
    for policy in (Policy.standard([]), NARROW.model_copy(update={"k8s": None})):
        assert (await attempt(cluster(UNINSTALL), policy))[0].reason == "PolicyDenied"
    launch = (await attempt(cluster(UNINSTALL), NARROW))[1].launch
    assert (launch.image, launch.network["ports"], launch.network["dns"]) == (IMAGE, [443, 6443], True)
    assert (await attempt(cluster(UNINSTALL, endpoint="https://127.0.0.1:9"), NARROW, loopback=True))[0].succeeded


async def test_fields_are_only_ever_values_and_the_rest_goes_as_files():
    objects = {"manifests": [{"kind": "--kubeconfig=/etc/shadow"}]}
    upgrade = chart("x", repository="https://192.0.2.2/c", values={"a": "--post-renderer=sh"}, wait=True)
    _, engine = await attempt(cluster({"apply": objects}, {"delete": objects}, upgrade, UNINSTALL), NARROW)
    assert [" ".join(command["arguments"]) for command in engine.plan["commands"]] == [
        "kubectl apply --server-side --field-manager=legation --force-conflicts --filename=../step-1.json",
        "kubectl delete --ignore-not-found --timeout=9s --filename=../step-2.json",
        "helm upgrade --install --create-namespace --timeout=9s --namespace=b --version=1.0.0 --values=../step-3.json"
        " --repo=https://192.0.2.2/c --wait -- a x",
        "helm uninstall --ignore-not-found --namespace=b --timeout=9s -- a",
    ]
    assert json.loads(engine.plan["files"]["step-3.json"]) == {"a": "--post-renderer=sh"}
    assert [name for name, text in engine.plan["files"].items() if "the-token" in text] == ["kubeconfig"]


@pytest.mark.parametrize("field", ["release", "namespace", "chart", "repository", "version"])
@pytest.mark.parametrize("text", ["--debug", "/etc", "../x", "./x", "file:///etc", "a b", "1\n"])
def test_no_field_of_a_chart_takes_a_flag_or_a_path(field, text):
    with pytest.raises(ValidationError):
        Step.model_validate({"helmUpgrade": chart("x")["helmUpgrade"] | {field: text}})


@pytest.mark.parametrize("said", [b"", b"Traceback: the-token", b"[]", b'{"reason": "the-token", "message": ""}'])
async def test_a_runner_that_gives_no_result_has_failed(said):
    result, _ = await attempt(cluster(UNINSTALL), None, engine=Recorder(said))
    assert result.reason == "RunnerFailed" and "the-token" not in result.message


async def test_a_message_is_masked_before_it_is_cut():
    said = json.dumps({"reason": "StepFailed", "message": "x" * 994 + "the-token" * 9}).encode()
    assert (await attempt(cluster(UNINSTALL), None, engine=Recorder(said)))[0].message.endswith("x*****…")


async def test_without_docker_the_agent_starts_and_a_run_says_so(tmp_path):
    async with ContainerEngine("runner", str(tmp_path / "none")) as engine:
        result, _ = await attempt(ansible("10.0.0.1"), NARROW, engine=engine)
    assert result.reason == "RunnerFailed" and "Docker does not answer" in result.message
