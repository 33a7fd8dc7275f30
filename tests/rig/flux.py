"""One namespace of a cluster that has Flux, real or the stand-in, and small charts to give it."""

import asyncio
import json
import uuid

from legation.oci.access import Access
from legation.oci.chart import CONTENT_TYPE, pack
from legation.oci.client import RegistryClient
from tests.rig.api import eventually

PATIENCE = 120
# Its values switch on a claim that stays Pending, an object that the API server refuses, or an error in rendering.
APP = """
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data: {values: {{ toJson .Values | quote }}, chart: {{ .Chart.Version | quote }}}
{{- if .Values.claim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: {{ .Release.Name }}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
{{- end }}
{{- if .Values.invalid }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: invalid}, data: {"not a key": ""}}
{{- end }}
{{- if .Values.fail }}{{ fail .Values.fail }}{{ end }}
"""


def retried(interval="1h", **options):
    """The fields of a HelmRelease whose failures are retried in place."""
    action = {"strategy": {"name": "RetryOnFailure", "retryInterval": interval}, **options}
    return {"install": action, "upgrade": action}


def condition(body, type="Ready"):
    return next((entry for entry in body["status"].get("conditions", ()) if entry["type"] == type), None)


def history(body):
    return [(entry["version"], entry["status"]) for entry in body["status"].get("history", ())]


def remove(api, kind, name):
    """Delete one of Flux's objects without the work that its finalizer stands for."""
    api.patch(kind, name, {"spec": {"suspend": True}})
    api.delete(kind, name)


class Flux:
    def __init__(self, hub, api):
        self._hub, self._cluster = hub, api
        self.namespace = self.new_namespace()
        self.api = api.within(self.namespace)
        self.url = f"oci://{hub.registry}/{self.namespace}/app"

    def new_namespace(self):
        return self._cluster.create("Namespace", f"f-{uuid.uuid4().hex[:8]}")["metadata"]["name"]

    def clear(self):
        for kind in ("HelmRelease", "OCIRepository"):
            for body in self.api.list(kind):
                if "deletionTimestamp" not in body["metadata"]:
                    remove(self.api, kind, body["metadata"]["name"])

    def push(self, version="1.0.0", files=None, *, name="app", access=None):
        """Returns the digest."""
        files = {"templates/app.yaml": APP} if files is None else files
        metadata = {"apiVersion": "v2", "name": name, "version": version}
        chart = pack(metadata, {path: text.encode() for path, text in files.items()})

        async def push():
            async with RegistryClient(access or Access(self._hub.registry, plain_http=True)) as registry:
                await registry.push(f"{self.namespace}/app", chart)

        asyncio.run(push())
        return chart.digest

    def source(self, name="app", **spec):
        layer = {"mediaType": CONTENT_TYPE, "operation": "copy"}
        defaults = {"url": self.url, "ref": {"tag": "1.0.0"}, "interval": "1h", "insecure": True}
        self.api.create("OCIRepository", name, spec={**defaults, "layerSelector": layer, **spec})

    def serve(self, files=None):
        """A source `app` that has fetched the chart. Returns the digest."""
        digest = self.push(files=files)
        self.source()
        self.fetched("Succeeded")
        return digest

    def release(self, name="app", **spec):
        defaults = {"interval": "1h", "chartRef": {"kind": "OCIRepository", "name": "app"}}
        self.api.create("HelmRelease", name, spec=defaults | spec)

    def change(self, name="app", **spec):
        self.api.patch("HelmRelease", name, {"spec": spec})

    def until(self, check, name="app", kind="HelmRelease"):
        """The object, once `check` is true of it."""

        def reached():
            body = self.api.get(kind, name)
            assert check(body), json.dumps(body["status"], indent=1)
            return body

        return eventually(reached, PATIENCE)

    def says(self, reason, type="Ready", name="app", kind="HelmRelease"):
        """The object, once a condition gives this reason for the present generation."""

        def check(body):
            found = condition(body, type)
            return found and (found["reason"], found["observedGeneration"]) == (reason, body["metadata"]["generation"])

        return self.until(check, name, kind)

    def settles(self, reason, name="app"):
        """The HelmRelease, once a reconcile of the present generation has ended with this reason."""

        def check(body):
            is_observed = body["status"]["observedGeneration"] == body["metadata"]["generation"]
            is_running = (condition(body, "Reconciling") or {}).get("reason") == "Progressing"
            return is_observed and not is_running and condition(body)["reason"] == reason

        return self.until(check, name)

    def fetched(self, reason, name="app"):
        """Flux writes the conditions first, and the artifact with the rest of the status in a second request."""
        body = self.says(reason, name=name, kind="OCIRepository")
        if reason != "Succeeded":
            return body
        generation = body["metadata"]["generation"]
        return self.until(lambda body: body["status"]["observedGeneration"] == generation, name, "OCIRepository")

    def reconcile(self, name="app", kind="HelmRelease"):
        """Ask for a reconcile, and return the object after it."""
        request = uuid.uuid4().hex
        self.api.patch(kind, name, {"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": request}}})
        return self.until(lambda body: body["status"]["lastHandledReconcileAt"] == request, name, kind)

    def values(self, name="app", namespace=None):
        """What the chart APP last received."""
        return json.loads(self.api.within(namespace or self.namespace).get("ConfigMap", name)["data"]["values"])

    def records(self, namespace=None):
        """The names and versions of Helm's records there."""
        found = self.api.within(namespace or self.namespace).names("Secret", labelSelector="owner=helm")
        return [name.removeprefix("sh.helm.release.v1.") for name in found]

    def bind_claim(self, name="app"):
        eventually(
            lambda: self.api.patch("PersistentVolumeClaim", name, {"status": {"phase": "Bound"}}, "status"), PATIENCE
        )
