"""A plain, synchronous Kubernetes client that shares no code with the product's."""

import base64
import re
import time

import pytest
import requests
import yaml

GROUP = "solar.opendefense.cloud"
_OURS = "Target TargetReport TargetInspection Registry ComponentVersion Release Profile ReleaseBinding ReferenceGrant"
_OURS += " AgentHost AgentHostClass ChangeWindow AgentRelease AgentRoute AgentTrust WorkloadIdentity"
_OURS += " AgentRun AgentRunSchedule ClusterChange"
_UNSCOPED = ("ClusterRole", "Validating", "Namespace", "Node", "AgentHostClass", "AgentRelease", "AgentTrust")
_UNSCOPED += ("CustomResourceDefinition", "Mutating")
_VERSIONS = {
    **dict.fromkeys(_OURS.split(), f"{GROUP}/v1alpha1"),
    **dict.fromkeys(["Secret", "ServiceAccount", "ConfigMap", "Namespace", "Node", "Event", "Pod"], "v1"),
    **dict.fromkeys(["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"], "rbac.authorization.k8s.io/v1"),
    **dict.fromkeys(["Service", "PersistentVolumeClaim"], "v1"),
    **dict.fromkeys(["Deployment", "DaemonSet", "StatefulSet"], "apps/v1"),
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    **dict.fromkeys(["Job", "CronJob"], "batch/v1"),
    "Lease": "coordination.k8s.io/v1",
    "HelmRelease": "helm.toolkit.fluxcd.io/v2",
    **dict.fromkeys(["OCIRepository", "GitRepository", "HelmChart", "HelmRepository"], "source.toolkit.fluxcd.io/v1"),
    "Kustomization": "kustomize.toolkit.fluxcd.io/v1",
    "ValidatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
}


def refused(status, words, action, *arguments, **options):
    with pytest.raises(Refused, match=words) as refusal:
        action(*arguments, **options)
    assert refusal.value.status == status


class Refused(Exception):
    def __init__(self, response):
        super().__init__(response.json().get("message"))
        self.status = response.status_code


def eventually(check, timeout=45):
    """The first true value of `check`. An assertion that fails in it counts as not yet."""
    started = time.monotonic()
    while True:
        try:
            if result := check():
                return result
            raise AssertionError(f"still {result!r} after {timeout} s")
        except (AssertionError, KeyError, Refused):
            if time.monotonic() > started + timeout:
                raise
        time.sleep(0.1 if time.monotonic() < started + 3 else 0.25)  # a long wait needs no fine grain


def annotations(body):
    """Without the ID that the audit's webhook gives every act."""
    return {
        name: value for name, value in body["metadata"].get("annotations", {}).items() if name != f"{GROUP}/audit-id"
    }


def decoded(secret):
    return {key: base64.b64decode(value).decode() for key, value in secret.get("data", {}).items()}


class Api:
    def __init__(self, server, ca, cert=None, headers=(), namespace=None):
        self.server, self.ca, self.cert, self.namespace = server, ca, cert, namespace
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.headers.update(dict(headers))

    @classmethod
    def from_kubeconfig(cls, path, scratch):
        config = yaml.safe_load(path.read_text())
        fields = {**config["clusters"][0]["cluster"], **config["users"][0]["user"]}
        files = []
        for name in ("certificate-authority-data", "client-certificate-data", "client-key-data"):
            files.append(scratch / f"{path.stem}-{name}")
            files[-1].write_bytes(base64.b64decode(fields[name]))
        return cls(fields["server"], str(files[0]), (str(files[1]), str(files[2])))

    def within(self, namespace):
        return Api(self.server, self.ca, self.cert, self._session.headers, namespace)

    def as_user(self, name):
        return Api(self.server, self.ca, self.cert, {"Impersonate-User": name}, self.namespace)

    def with_token(self, token):
        return Api(self.server, self.ca, None, {"Authorization": f"Bearer {token}"}, self.namespace)

    def path(self, kind, name=""):
        version = _VERSIONS[kind]
        plural = re.sub("sss$", "sses", re.sub("ys$", "ies", f"{kind.lower()}s"))
        scoped = self.namespace and not kind.startswith(_UNSCOPED)
        scope = f"/namespaces/{self.namespace}" if scoped else ""
        return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural}/{name}".rstrip("/")

    def call(self, method, path, body=None, content_type="application/json", **query):
        options = {"json": body, "params": query, "headers": {"Content-Type": content_type}, "timeout": 30}
        response = self._session.request(method, self.server + path, verify=self.ca, cert=self.cert, **options)
        if not response.ok:
            raise Refused(response)
        return response.json()

    def status_of(self, method, path, body=None):
        try:
            self.call(method, path, body)
        except Refused as refusal:
            return refusal.status
        return 200

    def get(self, kind, name):
        return self.call("GET", self.path(kind, name))

    def exists(self, kind, name):
        return self.status_of("GET", self.path(kind, name)) != 404

    def list(self, kind, **query):
        return self.call("GET", self.path(kind), **query)["items"]

    def names(self, kind, **query):
        return [item["metadata"]["name"] for item in self.list(kind, **query)]

    def create(self, kind, name, metadata=(), **fields):
        body = {"apiVersion": _VERSIONS[kind], "kind": kind, "metadata": {"name": name, **dict(metadata)}, **fields}
        return self.call("POST", self.path(kind), body, fieldValidation="Strict")

    def replace(self, body):
        return self.call("PUT", self.path(body["kind"], body["metadata"]["name"]), body)

    def patch(self, kind, name, patch, subresource="", manager="kubectl-patch"):
        path = self.path(kind, name) + (f"/{subresource}" if subresource else "")
        return self.call("PATCH", path, patch, "application/merge-patch+json", fieldManager=manager)

    def apply(self, kind, name, manager, metadata=(), **fields):
        body = {"apiVersion": _VERSIONS[kind], "kind": kind, "metadata": {"name": name, **dict(metadata)}, **fields}
        return self.call(
            "PATCH", self.path(kind, name), body, "application/apply-patch+yaml", fieldManager=manager, force="true"
        )

    def annotate(self, kind, name, key, value):
        return self.patch(
            kind, name, {"metadata": {"annotations": {f"{GROUP}/{key}": value}}}, manager="kubectl-annotate"
        )

    def delete(self, kind, name, **options):
        return self.call("DELETE", self.path(kind, name), options or None)

    def condition(self, kind, name, type="Ready"):
        body = self.get(kind, name)
        found = {condition["type"]: condition for condition in body["status"].get("conditions", ())}[type]
        assert found["observedGeneration"] == body["metadata"]["generation"]
        return found

    def wait(self, kind, name, reason, type="Ready", timeout=45):
        def reached():
            found = self.condition(kind, name, type)
            assert found["reason"] == reason, found
            return found

        return eventually(reached, timeout)
