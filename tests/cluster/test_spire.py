"""Both SPIRE charts as pods, and the sample workload's SVID."""

import shutil
from pathlib import Path

import pytest
import yaml

from legation import bundled
from legation.api.login import Login
from legation.sandbox.nodes import images
from legation.sandbox.spire import RELEASE, TRUST_DOMAIN
from tests.rig.api import decoded, eventually, refused
from tests.rig.nodes import PATIENCE, live_pods, ready_pods

HOME = "legation-spire-agent"
CSI_PROGRAMS = [shutil.which(name) for name in ("spiffe-csi-driver", "csi-node-driver-registrar")]
RESTRICTED = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}


@pytest.fixture(scope="module")
def attested(hub, edge):
    """The SPIRE agent arrives as a Release, and only then can the login be made that lets it attest."""
    published = edge.legation("publish", "--spire-agent", f"--registry={hub.team}", f"--image={agent_image(hub)}")
    edge.kubectl("apply", "--filename=-", stdin=published.stdout)
    review = {"kubeconfigSecretRef": {"name": "review"}}
    edge.api.patch("Target", "edge", {"metadata": {"labels": {"spire": "true"}}, "spec": {"spire": review}})
    there = hub.cluster.within(HOME)
    token = eventually(lambda: decoded(there.get("Secret", "legation-spire-reviewer"))["token"], PATIENCE)
    login = Login(hub.target.url_for_pods, hub.target.ca.read_text(), token).kubeconfig().decode()
    edge.api.create("Secret", "review", stringData={"kubeconfig": login})
    edge.api.create("WorkloadIdentity", "default", spec={"path": "{target.name}/{namespace}/{serviceAccount}"})
    ready_pods(there, 1)
    ready_pods(hub.system, 1, f"app.kubernetes.io/instance={RELEASE}")
    return edge


def agent_image(hub):
    return f"{hub.registry}/sandbox/spire-agent:local"


def start_sample(hub, name, metadata=()):
    hub.cluster.create("Namespace", name, metadata)
    text = (bundled.EXAMPLES / "workload" / f"{name}.yaml").read_text()
    default = yaml.safe_load((bundled.CHARTS / HOME / "values.yaml").read_text())["image"]
    text = text.replace("{repository}:{tag}".format(**default), agent_image(hub))
    hub.target.kubectl("apply", f"--namespace={name}", "--filename=-", stdin=text)


def gets_its_svid(hub, edge, name):
    ready_pods(hub.cluster.within(name), 1)
    wanted = f"spiffe://{TRUST_DOMAIN}/tenant/{edge.namespace}/edge/{name}/whoami"
    eventually(lambda: wanted in hub.target.kubectl("logs", "deployment/whoami", f"--namespace={name}"), PATIENCE)


def test_a_workload_gets_its_svid_from_the_host_path(hub, attested):
    start_sample(hub, "host-path")
    gets_its_svid(hub, attested, "host-path")

    def releases():
        return {state["name"]: state["ready"] for state in attested.api.get("TargetReport", "edge")["spec"]["releases"]}

    eventually(lambda: releases()["spire-agent"], PATIENCE)
    assert hub.system.get("PersistentVolumeClaim", f"data-{RELEASE}-0")["status"]["phase"] == "Bound"


@pytest.mark.parametrize("driver", ["with the real driver" if all(CSI_PROGRAMS) else "with no driver on PATH"])
def test_only_the_csi_driver_serves_a_restricted_namespace(hub, attested, driver):
    """Without the driver's programs, this ends where the kubelet asks for the driver."""
    image = [{"repository": f"{hub.registry}/sandbox/{name}", "tag": "local"} for name in ("csi", "registrar")]
    for program, where in zip(CSI_PROGRAMS, image, strict=True) if all(CSI_PROGRAMS) else ():
        images.push_program("{repository}:{tag}".format(**where), Path(program), user="0")
    values = {"csi": {"enabled": True, "image": image[0], "registrar": {"image": image[1]}}}
    attested.api.patch("Release", "spire-agent", {"spec": {"values": values}})
    eventually(lambda: live_pods(hub.cluster.within(HOME), "app.kubernetes.io/component=csi-driver"), PATIENCE)

    start_sample(hub, "csi", RESTRICTED)
    there = hub.cluster.within("csi")
    *_, other = yaml.safe_load_all((bundled.EXAMPLES / "workload/host-path.yaml").read_text())
    refused(403, "restricted volume types", there.create, "Pod", "other", spec=other["spec"]["template"]["spec"])
    if all(CSI_PROGRAMS):
        gets_its_svid(hub, attested, "csi")
    else:
        asked = "csi.spiffe.io not found in the list of registered CSI drivers"
        eventually(lambda: any(asked in event.get("message", "") for event in there.list("Event")), PATIENCE)
