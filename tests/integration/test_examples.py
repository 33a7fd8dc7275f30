"""Every manifest under examples/ and in the docs, as a strict dry run on a real API server."""

import functools
import re
import textwrap
from pathlib import Path

import pytest
import yaml

from legation import bundled
from legation.api.registry import RegistrySpec
from legation.api.target import Target
from legation.delivery import joining
from legation.sandbox import programs
from tests.rig.api import Refused, eventually

ROOT = Path(__file__).parents[2]
LAYOUTS = ROOT / "examples/flux"
_BLOCK = re.compile(r"^( *)```ya?ml\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def documents(text):
    return [body for body in yaml.safe_load_all(text) if body]


@functools.cache
def built(folder):
    return documents(programs.run([programs.ensure() / "kubectl", "kustomize", folder]))


def manifests():
    """Each object, with where it is written. A folder with a kustomization counts as what it builds."""
    for path in sorted((ROOT / "examples").rglob("*.y*ml")):
        where, index = path.relative_to(ROOT), path.with_name("kustomization.yaml")
        if path.parent.name == "clouds":  # the clouds' own roles, which their fakes hold the adapters to
            continue
        if path == index:
            yield from ((where, body) for body in built(path.parent))
        elif index.exists():
            assert path.name in yaml.safe_load(index.read_text())["resources"], f"nothing applies {where}"
        else:
            for body in documents(path.read_text()):
                if isinstance(body, list):
                    assert all("hosts" in play for play in body), f"{where} is neither a manifest nor a playbook"
                else:
                    yield where, body
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        text = page.read_text()
        for block in _BLOCK.finditer(text):
            if re.search(r"^kind:", content := textwrap.dedent(block[2]), re.MULTILINE):
                line = text.count("\n", 0, block.start()) + 1
                yield from ((f"{page.relative_to(ROOT)}:{line}", body) for body in documents(content))


def apply(api, body, *, dry=True):
    """As Flux would, but in the namespace of `api`."""
    version, metadata = body["apiVersion"], dict(body["metadata"])
    prefix = f"/{'apis' if '/' in version else 'api'}/{version}"
    served = [one for one in api.call("GET", prefix)["resources"] if "/" not in one["name"]]
    resource = {one["kind"]: one for one in served}[body["kind"]]
    if resource["namespaced"]:
        prefix, metadata["namespace"] = f"{prefix}/namespaces/{api.namespace}", api.namespace
    query = {"fieldManager": "examples", "force": "true", "fieldValidation": "Strict", "dryRun": "All" if dry else None}
    path = f"{prefix}/{resource['name']}/{metadata['name']}"
    return api.call("PATCH", path, {**body, "metadata": metadata}, "application/apply-patch+yaml", **query)


def only(kind, objects):
    (found,) = (body for body in objects if body["kind"] == kind)
    return found


@pytest.fixture
def with_flux(hub):
    return hub.cluster.within("flux-system")


def test_every_example_and_every_manifest_in_the_docs_is_accepted(world, with_flux):
    found, refusals = list(manifests()), []
    for where, body in found:
        try:
            apply(with_flux if ".toolkit.fluxcd.io/" in body["apiVersion"] else world.api, body)
        except (Refused, KeyError) as error:
            # This hub lends no cloud identity. The webhook says so only of a Registry that has passed the schema.
            if not ("hubProvider" in body.get("spec", {}) and "have an administrator add one" in str(error)):
                refusals.append(f"{where}: {body.get('kind')}: {error!r}")
    assert refusals == []
    places = {str(where).partition(":")[0] for where, _ in found}
    assert places >= {"examples/cluster.yaml", "examples/flux/hub/kustomization.yaml", "docs/clouds/aws.md"}

    for api, body in ((world.api, only("Target", built(LAYOUTS / "tenant"))), (with_flux, built(LAYOUTS / "hub")[0])):
        with pytest.raises(Refused, match="misspelt"):
            apply(api, {**body, "spec": {**body["spec"], "misspelt": True}})


def test_the_tenant_may_apply_its_own_folder_and_not_the_agents_release(world):
    platform = built(LAYOUTS / "hub/platform")
    for kind in ("Role", "RoleBinding"):
        apply(world.api, only(kind, platform), dry=False)
    account = only("Kustomization", platform)
    name = f"system:serviceaccount:{account['metadata']['namespace']}:{account['spec']['serviceAccountName']}"
    tenant = world.api.as_user(name)
    eventually(lambda: [apply(tenant, body) for body in built(LAYOUTS / "tenant")])
    with pytest.raises(Refused, match="inject-target-credential"):
        apply(tenant, only("Release", platform))


def test_the_hubs_layout_applies_each_folder_after_the_operator_with_values_that_the_chart_takes(hub):
    steps = {Path(body["spec"]["path"]).name: body for body in built(LAYOUTS / "hub")}
    assert set(steps) == {path.name for path in (LAYOUTS / "hub").iterdir() if path.is_dir()}
    assert steps["operator"]["spec"]["wait"]
    for later in ("platform", "classes"):
        assert steps[later]["spec"]["dependsOn"] == [{"name": steps["operator"]["metadata"]["name"]}]
    values = only("HelmRelease", built(LAYOUTS / "hub/operator"))["spec"]["values"]
    chart = str(bundled.CHARTS / "legation")
    assert values["gateway"]["url"] in hub.hub.helm("template", chart, "--values=-", stdin=yaml.safe_dump(values))


def test_the_targets_layout_is_what_join_prints_for_the_tenants_target():
    registry = RegistrySpec.model_validate(only("Registry", built(LAYOUTS / "hub/platform"))["spec"])
    target = Target.model_validate(only("Target", built(LAYOUTS / "tenant")))
    printed = joining.first_contact(target, registry, namespace="flux-system", interval="1m")
    assert {body["kind"]: body for body in built(LAYOUTS / "target")} == {body["kind"]: body for body in printed}
