"""A ServiceAccount for one run on a managed cluster, whose token stands in for the cloud's.

A ClusterRoleBinding owns a Job, which owns the ServiceAccount. Deleting the binding ends the rights at once and the
token moments later, so the run's own token can end itself with one request. The Job starts no pod. It is a timer in the
cluster: the executor keeps putting off its deadline, and if the executor dies, the cluster deletes the Job and with it
the ServiceAccount, although nobody else may be able to reach that cluster. The binding then names nobody, and is
removed by the hub or by the next run.
"""

from datetime import datetime, timedelta

from legation.api import keys
from legation.api.base import Json
from legation.errors import Failure
from legation.kube.client import ApiError
from legation.kube.remote import Remote

NAMESPACE = "legation-runs"  # GKE Autopilot allows no writes to kube-system
LAPSE_SECONDS = 300
"""How long the account outlives an executor that has died."""
_COMPONENT = "run-account"
_SELECTOR = f"{keys.OURS},{keys.COMPONENT}={_COMPONENT}"
_RBAC = "rbac.authorization.k8s.io"
_BINDINGS = f"/apis/{_RBAC}/v1/clusterrolebindings"
_JOBS = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"
_ACCOUNTS = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts"
_SHORTEST_TOKEN = 600
_RESOURCES = {"cpu": "10m", "memory": "16Mi"}
# Never started, and written to pass the usual admission policies.
_POD = {
    "restartPolicy": "Never",
    "automountServiceAccountToken": False,
    "securityContext": {"runAsNonRoot": True, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
    "containers": [
        {
            "name": "never-started",
            "image": "registry.k8s.io/pause:3.10",
            "resources": {"requests": _RESOURCES, "limits": _RESOURCES},
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }
    ],
}


def name_of(run_id: str) -> str:
    return f"legation-run-{run_id}"


async def create(cluster: Remote, run_id: str, timeout: int) -> str:
    """Returns the token. After a failure, call `remove`."""
    name = name_of(run_id)
    await _ensure_namespace(cluster)
    metadata = {"name": name, "labels": keys.labels(_COMPONENT) | {keys.RUN: run_id}}
    grant = {
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name}],
    }
    binding = await cluster.request("POST", _BINDINGS, {"metadata": metadata, **grant})
    timer = {
        "parallelism": 0,
        "completions": 1,
        "activeDeadlineSeconds": LAPSE_SECONDS,
        "ttlSecondsAfterFinished": 0,
        "template": {"metadata": {"labels": metadata["labels"]}, "spec": _POD},
    }
    job = await cluster.request("POST", _JOBS, {"metadata": metadata | _owned_by(binding), "spec": timer})
    account = {"metadata": metadata | _owned_by(job), "automountServiceAccountToken": False}
    await cluster.request("POST", _ACCOUNTS, account)
    request = {"spec": {"expirationSeconds": timeout + _SHORTEST_TOKEN}}
    return str((await cluster.request("POST", f"{_ACCOUNTS}/{name}/token", request))["status"]["token"])


async def extend(cluster: Remote, run_id: str, age: float) -> None:
    """`age` is the seconds since `create` began, so no clock is compared with the cluster's."""
    patch = {"spec": {"activeDeadlineSeconds": int(age) + LAPSE_SECONDS}}
    await cluster.request("PATCH", f"{_JOBS}/{name_of(run_id)}", patch, "application/merge-patch+json")


async def remove(cluster: Remote, run_id: str) -> None:
    if (binding := await _get(cluster, f"{_BINDINGS}/{name_of(run_id)}")) and _is_ours(binding):
        await _delete(cluster, binding)


async def sweep(cluster: Remote, run_id: str) -> None:
    """Removes what lapsed before this run's account was made, whichever hub it came from."""
    bindings = (await cluster.request("GET", _BINDINGS, query={"labelSelector": _SELECTOR}))["items"]
    by_name = {binding["metadata"]["name"]: binding for binding in bindings}
    if (own := by_name.pop(name_of(run_id), None)) is None:
        return
    for name, binding in by_name.items():
        job = await _get(cluster, f"{_JOBS}/{name}")  # one that is still to be made gets the first deadline
        lasts = job["spec"].get("activeDeadlineSeconds", 0) if job else LAPSE_SECONDS
        if _made_at(job or binding) + timedelta(seconds=lasts) < _made_at(own):
            await _delete(cluster, binding)


async def _ensure_namespace(cluster: Remote) -> None:
    """Whoever may request tokens in it is cluster-admin during a run, so it must not be somebody else's."""
    path = f"/api/v1/namespaces/{NAMESPACE}"
    if (found := await _get(cluster, path)) is None:
        labels = keys.labels(_COMPONENT) | {"pod-security.kubernetes.io/enforce": "restricted"}
        try:
            found = await cluster.request(
                "POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": labels}}
            )
        except ApiError as error:
            if error.status != 409:
                raise
            found = await cluster.request("GET", path)
    if not _is_ours(found):
        raise Failure(f"the namespace {NAMESPACE} is somebody else's; delete it, or give it the label {keys.OURS}")


async def _get(cluster: Remote, path: str) -> Json | None:
    try:
        return await cluster.request("GET", path)
    except ApiError as error:
        if error.status != 404:
            raise
    return None


async def _delete(cluster: Remote, binding: Json) -> None:
    options = {"propagationPolicy": "Background", "preconditions": {"uid": binding["metadata"]["uid"]}}
    try:
        await cluster.request("DELETE", f"{_BINDINGS}/{binding['metadata']['name']}", options)
    except ApiError as error:
        if error.status != 404:
            raise


def _owned_by(owner: Json) -> Json:
    named = {field: owner["metadata"][field] for field in ("name", "uid")}
    return {"ownerReferences": [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], **named}]}


def _is_ours(body: Json) -> bool:
    return keys.is_ours(body["metadata"].get("labels"))


def _made_at(body: Json) -> datetime:
    return datetime.fromisoformat(body["metadata"]["creationTimestamp"])
