"""The charts, the generated manifests, the command line, and the package outside the checkout."""

import json
import os
import shlex
import sys
from pathlib import Path

import psutil
import pytest
import yaml

from legation import __version__, bundled
from legation.sandbox.pod import LEGATION
from tests.rig.world import run

ROOT = Path(__file__).parents[2]
DIGEST = "sha256:" + "0" * 64


def rendered(hub, chart, *flags):
    text = hub.hub.helm("template", "1.odd", str(bundled.CHARTS / chart), "--namespace=default", *flags)
    return [body for body in yaml.safe_load_all(text) if body]


@pytest.mark.parametrize("chart", ["legation", "legation-agent"])
@pytest.mark.parametrize(
    ("values", "image"),
    [
        ("image.tag=v9", "example.com/l:v9"),
        (f"image.digest={DIGEST}", f"example.com/l@{DIGEST}"),
        ("global.x=1", f"example.com/l:{__version__}"),
    ],
)
def test_a_chart_is_valid_takes_an_image_and_meets_the_restricted_standard(hub, world, chart, values, image):
    objects = rendered(hub, chart, f"--set=image.repository=example.com/l,imagePullSecrets[0].name=pull,{values}")
    plain = [body for body in objects if body["kind"] != "CustomResourceDefinition"]
    hub.hub.kubectl("create", "--dry-run=server", "--filename=-", stdin=yaml.safe_dump_all(plain))
    (pod,) = (body["spec"]["template"]["spec"] for body in objects if body["kind"] == "Deployment")
    assert (pod["containers"][0]["image"], pod["imagePullSecrets"]) == (image, [{"name": "pull"}])
    hub.api.patch(
        "Namespace", world.namespace, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    )
    world.api.create("ServiceAccount", pod["serviceAccountName"])
    world.api.create("Pod", "restricted", spec=pod)


WORKER = "--set=gateway.url=https://a.example,worker.namespaces={a},worker.egress.to[0].ipBlock.cidr=10.20.0.0/16"


@pytest.mark.parametrize("selector", [{}, {"pool": "system"}])
def test_every_pod_selects_linux(hub, selector):
    flags = [f"--set-json={part}.nodeSelector={json.dumps(selector)}" for part in ("controller", "worker")]
    objects = rendered(hub, "legation", WORKER, *flags)
    pods = [body["spec"]["template"] for body in objects if body["kind"] == "Deployment"]
    pods += [json.loads(body["data"]["pod.json"]) for body in objects if "pod.json" in body.get("data", {})]
    assert [pod["spec"]["nodeSelector"] for pod in pods] == [{"kubernetes.io/os": "linux", **selector}] * 2


def test_on_the_nodes_network_it_holds_its_ports_resolves_services_and_rolls_without_a_spare_node(hub, world):
    def chosen(*flags):
        objects = {body["kind"]: body["spec"] for body in rendered(hub, "legation", WORKER, *flags) if "spec" in body}
        return objects["Deployment"], objects["NetworkPolicy"]["egress"][0]

    deployment, to_gateway = chosen("--set=controller.hostNetwork=true,webhook.port=19443,gateway.port=18443")
    world.api.create("ServiceAccount", deployment["template"]["spec"]["serviceAccountName"])
    pod = world.api.create("Pod", "operator", spec=deployment["template"]["spec"])["spec"]
    assert [port["hostPort"] for port in pod["containers"][0]["ports"]] == [19443, 18443, 8080]  # for the scheduler
    assert pod["dnsPolicy"] == "ClusterFirstWithHostNet"
    assert deployment["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    assert to_gateway == {"ports": [{"port": 18443}]}

    deployment, to_gateway = chosen()
    assert deployment["strategy"]["rollingUpdate"] == {"maxSurge": 1, "maxUnavailable": 0}
    assert "podSelector" in to_gateway["to"][0] and "hostNetwork" not in deployment["template"]["spec"]


def test_with_cert_manager_the_operator_leaves_the_certificate_to_it(hub):
    objects = {body["kind"]: body for body in rendered(hub, "legation", "--set=webhook.certManager.enabled=true")}
    certificate, hooks = objects["Certificate"], objects["ValidatingWebhookConfiguration"]
    service = hooks["webhooks"][0]["clientConfig"]["service"]
    assert certificate["spec"]["dnsNames"] == [f"{service['name']}.default.svc"]
    assert certificate["spec"]["issuerRef"]["name"] == objects["Issuer"]["metadata"]["name"]
    assert (
        hooks["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
        == f"default/{certificate['metadata']['name']}"
    )
    assert "--no-own-certificate" in objects["Deployment"]["spec"]["template"]["spec"]["containers"][0]["args"]


def test_the_generated_manifests_apply(hub):
    for folder in ("crds", "rbac"):
        hub.hub.kubectl(
            "apply", "--server-side", "--force-conflicts", "--dry-run=server", f"--kustomize={ROOT / folder}"
        )
    assert "jti" in hub.hub.kubectl("explain", "targetreport.spec.credentialID")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("target join missing", "there is no Target 'missing'"),
        ("target join edge", "has no spec.renderRegistryRef"),
        ("target kubeconfig ../x", "'../x'"),
        ("target kubeconfig edge --context nowhere", "cannot use the kubeconfig"),
        ("target kubeconfig edge --kubeconfig /missing", "cannot use the kubeconfig"),
        ("host upgrade --to any --selector=", "--selector is empty"),
        ("publish --registry https://example.com", "no scheme"),
        ("publish --registry 127.0.0.1:1", "does not answer"),
        ("agent cluster --report-interval 30", "not a duration"),
        ("sandbox env --dir /missing", "no sandbox is running"),
    ],
)
def test_an_error_is_one_line(world, command, words):
    world.api.create("Target", "edge")
    where = ["-n", world.namespace] if command.startswith("target") else []
    done = world.legation(*command.split(), *where, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    assert words in done.stderr


def test_it_is_a_plugin_of_kubectl_and_completes_its_commands(world):
    env = world.env | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), world.env["PATH"]])}
    assert run("kubectl", "legation", "status", "-n", world.namespace, env=env).stdout.startswith(("No t", "Trouble"))
    typed = {"_LEGATION_COMPLETE": "complete_bash", "COMP_WORDS": "legation host st", "COMP_CWORD": "2"}
    assert run("legation", env=env | typed).stdout.split() == ["start", "stop"]


def test_the_sandbox_commands(tripwire, tmp_path):
    tripwire.programs()
    where = f"--dir={tmp_path / 'with space'}"

    def sandbox(*arguments, check=True):
        return run(*LEGATION, "sandbox", *arguments, where, check=check)

    def env():
        return dict(shlex.split(line)[1].split("=", 1) for line in sandbox("env").stdout.splitlines())

    try:
        sandbox("up", "--set", "controller.agent.tokenTTL=2h", "--apiserver-flag", "--event-ttl=7m")
        first = env()
        assert list(first) == ["KUBECONFIG", "TARGET_KUBECONFIG", "REGISTRY", "OPERATOR_PID", "PATH"]
        assert "--agent-token-ttl=2h" in psutil.Process(int(first["OPERATOR_PID"])).cmdline()
        started = [psutil.Process(int(file.read_text().split()[0])) for file in tmp_path.glob("*/run/*.pid")]
        assert sum("--event-ttl=7m" in process.cmdline() for process in started) == 1
        assert {c.laddr.ip for p in started for c in p.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
        assert "deployed" in run("helm", "status", "solar", "-n", "legation-system", env=os.environ | first).stdout
        assert "already running" in sandbox("up", check=False).stderr
        sandbox("stop", "operator")
        assert env()["OPERATOR_PID"] == ""
        sandbox("start", "operator")
        assert env()["OPERATOR_PID"] not in ("", first["OPERATOR_PID"])
    finally:
        sandbox("down")
    assert not [process for process in started if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tripwire, tmp_path):
    tripwire.programs()
    run(sys.executable, "-m", "hatchling", "build", "--target=sdist", f"--directory={tmp_path}", cwd=ROOT)
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        *offline,
        f"--target={tmp_path / 'site'}",
        next(tmp_path.glob("*.tar.gz")),
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where = run(
        sys.executable, "-c", "from legation import bundled; print(bundled.CHARTS)", env=env, cwd=tmp_path
    ).stdout
    assert where.startswith(str(tmp_path))
    assert "Every check passed" in run(tmp_path / "site/bin/legation", "demo", env=env, cwd=tmp_path).stdout


def test_the_shared_console_is_valid_restricted_tokenless_and_apart_from_the_operator(hub, world):
    values = "console.enabled=true,console.url=https://console.example,console.ingress.enabled=true"
    objects = rendered(hub, "legation", f"--set={values}", "--show-only=templates/console.yaml")
    hub.hub.kubectl("create", "--dry-run=server", "--filename=-", stdin=yaml.safe_dump_all(objects))
    (pod,) = (body["spec"]["template"] for body in objects if body["kind"] == "Deployment")
    assert pod["spec"]["automountServiceAccountToken"] is False
    assert pod["metadata"]["labels"]["app.kubernetes.io/name"] != "legation"  # or the webhook's Service would select it
    hub.api.patch(
        "Namespace", world.namespace, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    )
    world.api.create("ServiceAccount", pod["spec"]["serviceAccountName"])
    world.api.create("Pod", "restricted", spec=pod["spec"])
