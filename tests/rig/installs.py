"""Small charts, and a second cluster that is joined to a World's Target, with the real agent on it."""

import json
import uuid

from tests.rig import scenarios
from tests.rig.api import eventually
from tests.rig.world import run


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def claim(name):
    """No volume is ever bound to it."""
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def definition(group, *fields):
    schema = {"type": "object", "properties": {field: {"type": "string"} for field in fields}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Thing", "plural": "things"},
        "versions": [version],
    }
    metadata = {"name": f"things.{group}"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": spec,
    }


def push_chart(world, folder, name, *templates, version="0.1.0", crds=()):
    """Push a chart where `World.component` looks for it, and return its file. A template is an object or text."""
    source = folder / f"{name}-{version}"
    files = {"Chart.yaml": {"apiVersion": "v2", "name": name, "version": version}}
    files |= {f"templates/{number}.yaml": body for number, body in enumerate(templates)}
    files |= {f"crds/{number}.yaml": body for number, body in enumerate(crds)}
    for path, body in files.items():
        (source / path).parent.mkdir(parents=True, exist_ok=True)
        (source / path).write_text(body if isinstance(body, str) else json.dumps(body))
    run("helm", "package", source, env=world.env, cwd=folder)
    run("helm", "push", f"{source}.tgz", f"oci://{world.registry}/charts", "--plain-http", env=world.env)
    return f"{source}.tgz"


def add_release(world, folder, name, *templates, crds=(), **spec):
    chart = push_chart(world, folder, name, *templates, crds=crds)
    world.component(name)
    world.release(name, name, **spec)
    return chart


def set_tag(world, name, tag):
    world.api.patch("ComponentVersion", name, {"spec": {"resources": {"chart": {"tag": tag}}}})


def reported(world, name, *reasons, saying="", target="edge"):
    """Wait until the agent reports the newest revision of a Release with one of these reasons, or else as ready."""

    def state():
        revisions = {entry["name"]: entry["revision"] for entry in world.status(target)["delivery"]["releases"]}
        found = {entry["name"]: entry for entry in world.api.get("TargetReport", target)["spec"]["releases"]}[name]
        assert (found["revision"], found["ready"]) == (revisions[name], not reasons), found
        assert (not reasons or found["reason"] in reasons) and saying in found["message"], found
        return found

    return eventually(state, scenarios.PATIENCE)


def hurry(api, kind, name):
    """As `flux reconcile` does, to spare a test the wait for Flux's next retry."""
    api.patch(kind, name, {"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": uuid.uuid4().hex}}})


def uid(api, kind, name):
    return api.get(kind, name)["metadata"]["uid"]
