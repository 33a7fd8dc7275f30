"""Turns a HelmRelease's spec into runs of real Helm, with the options that helm-controller sets."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from legation.errors import Failure
from legation.kube.resources import Json, Key
from legation.sandbox import programs
from legation.sandbox.flux import tools, values
from legation.sandbox.flux.chart import Chart
from legation.sandbox.flux.relay import FIELD_MANAGER, Location, Relay
from legation.sandbox.flux.storage import Record

_GROUP = "helm.toolkit.fluxcd.io"
_NOT_READY = re.compile(r"resource (\S+) not ready\. status: (\w+)")
_SWITCHES = {
    "disableHooks": "--no-hooks",
    "disableOpenAPIValidation": "--disable-openapi-validation",
    "disableSchemaValidation": "--skip-schema-validation",
    "cleanupOnFail": "--cleanup-on-fail",
    "keepHistory": "--keep-history",
    "replace": "--replace",
}
# Helm takes no output for a failure, and a chart may well have no objects.
_KUSTOMIZE = 'cd "$HOME" && cat >objects.yaml && kubectl kustomize >built.yaml && cat built.yaml && echo "# end"'
_POST_RENDERER = {
    "apiVersion": "v1",
    "name": "kustomize",
    "version": "1.0.0",
    "type": "postrenderer/v1",
    "runtime": "subprocess",
    "runtimeConfig": {"platformCommand": [{"command": "sh", "args": ["-c", _KUSTOMIZE]}]},
}


def timeout_of(spec: Json, action: str) -> str:
    return str(spec.get(action, {}).get("timeout") or spec.get("timeout", "5m0s"))


def _metadata_transformer(field: str, entries: dict[str, str]) -> str:
    """For Kustomize, which adds them to each object's own metadata and not to pod templates."""
    kind = {"labels": "LabelTransformer", "annotations": "AnnotationsTransformer"}[field]
    where = [{"path": f"metadata/{field}", "create": True}]
    return json.dumps(
        {"apiVersion": "builtin", "kind": kind, "metadata": {"name": field}, field: entries, "fieldSpecs": where}
    )


class Helm:
    """One release, with a scratch folder that is Helm's home."""

    def __init__(self, relay: Relay, location: Location, owner: Key, spec: Json, home: Path) -> None:
        self._relay = relay
        self._location = location
        self._spec = spec
        self._home = home
        self._origin = {f"{_GROUP}/namespace": owner[0], f"{_GROUP}/name": owner[1]}

    @classmethod
    @contextlib.contextmanager
    def open(cls, relay: Relay, location: Location, owner: Key, spec: Json) -> Iterator["Helm"]:
        with tempfile.TemporaryDirectory() as folder, relay.kubeconfig(location) as kubeconfig:
            home = Path(folder)
            (home / "kubeconfig").write_text(kubeconfig)
            (plugin := home / "plugins" / "kustomize").mkdir(parents=True)
            (plugin / "plugin.yaml").write_text(json.dumps(_POST_RENDERER))
            yield cls(relay, location, owner, spec, home)

    async def install(self, chart: Chart, config: Json) -> None:
        options = self._spec.get("install", {})
        flags = ["--skip-crds"]
        flags += ["--create-namespace"] * (options.get("createNamespace", False) and "targetNamespace" in self._spec)
        await self._release("install", chart, config, flags, server_side=options.get("serverSideApply", True))

    async def upgrade(self, chart: Chart, config: Json, last: Record) -> None:
        flags = ["--reset-values", self._history_limit()]
        await self._release("upgrade", chart, config, flags, server_side=self._is_server_side("upgrade", last))

    async def rollback(self, target: Record) -> None:
        flags = self._apply_flags("rollback", server_side=self._is_server_side("rollback", target))
        await self._helm("rollback", str(target.version), self._history_limit(), *flags)

    async def uninstall(self) -> None:
        await self._helm(
            "uninstall", f"--cascade={self._spec.get('uninstall', {}).get('deletionPropagation', 'background')}"
        )

    async def correct_drift(self, record: Record) -> None:
        """Applies the release's objects again, which writes only those that are missing or changed."""
        owner = {
            "meta.helm.sh/release-name": self._location.name,
            "meta.helm.sh/release-namespace": self._location.namespace,
        }
        exempt = [
            {
                "target": {selector: f"{_GROUP}/driftDetection=disabled"},
                "patch": json.dumps({"$patch": "delete", "kind": "any", "metadata": {"name": "any"}}),
            }
            for selector in ("annotationSelector", "labelSelector")
        ]
        transformers = [
            _metadata_transformer("labels", {"app.kubernetes.io/managed-by": "Helm"}),
            _metadata_transformer("annotations", owner),
        ]
        if objects := await self._kustomized(record.release.get("manifest", "").encode(), transformers, exempt):
            await self._apply(objects)

    async def _release(self, action: str, chart: Chart, config: Json, flags: list[str], *, server_side: bool) -> None:
        options = self._spec.get(action, {})
        (archive := self._home / "chart.tgz").write_bytes(chart.archive)
        (file := self._home / "values.yaml").write_text(values.as_file(config))
        origin = [_metadata_transformer("labels", self._origin)]
        if chart.may_have_crds and (policy := options.get("crds", "Create")) != "Skip":
            try:
                crds = await self._kustomized(await self._run("helm", "show", "crds", str(archive)), origin)
                await self._apply_crds(crds, replace=server_side or policy == "CreateReplace")
            except Failure as error:
                raise Failure(f"failed to apply CustomResourceDefinitions: {error}") from None
        common = {field: entries for field, entries in self._spec.get("commonMetadata", {}).items() if entries}
        common["labels"] = common.get("labels", {}) | self._origin
        self._write_kustomization([_metadata_transformer(field, entries) for field, entries in common.items()])
        flags = [*flags, *self._apply_flags(action, server_side=server_side), "--post-renderer=kustomize"]
        flags += ["--take-ownership"] * (not options.get("disableTakeOwnership"))
        await self._helm(action, str(archive), f"--values={file}", *flags)

    async def _apply_crds(self, crds: bytes, *, replace: bool) -> None:
        """Under server-side apply, Helm's create is an apply too, so the policy Create also updates."""
        if not crds:
            return
        if replace:
            await self._apply(crds)
        else:
            try:
                await self._run("kubectl", "create", "--filename=-", stdin=crds)
            except Failure as error:
                if not all("AlreadyExists" in line for line in str(error).splitlines()):
                    raise
        await self._run("kubectl", "wait", "--for=condition=Established", "--timeout=60s", "--filename=-", stdin=crds)

    async def _apply(self, objects: bytes) -> None:
        flags = ["--server-side", "--force-conflicts", f"--field-manager={FIELD_MANAGER}", "--validate=false"]
        await self._run("kubectl", "apply", *flags, "--filename=-", stdin=objects)

    async def _kustomized(self, objects: bytes, transformers: list[str], patches: list[Json] | None = None) -> bytes:
        self._write_kustomization(transformers, patches)
        (self._home / "objects.yaml").write_bytes(objects)
        return await self._run("kubectl", "kustomize", str(self._home))

    def _write_kustomization(self, transformers: list[str], patches: list[Json] | None = None) -> None:
        content = {"resources": ["objects.yaml"], "transformers": transformers, "patches": patches or []}
        (self._home / "kustomization.yaml").write_text(json.dumps(content))

    def _history_limit(self) -> str:
        return f"--history-max={self._spec.get('maxHistory', 5)}"

    def _is_server_side(self, action: str, record: Record) -> bool:
        mode = self._spec.get(action, {}).get("serverSideApply", "auto")
        return record.is_server_side if mode == "auto" else bool(mode == "enabled")

    def _apply_flags(self, action: str, *, server_side: bool) -> list[str]:
        options = self._spec.get(action, {})
        flags = [f"--server-side={str(server_side).lower()}"]
        flags += ["--force-conflicts"] if server_side else ["--force-replace"] * options.get("force", False)
        return flags + ["--wait-for-jobs"] * (not options.get("disableWaitForJobs"))

    async def _helm(self, action: str, *arguments: str) -> None:
        options = self._spec.get(action, {})
        strategy = "legacy" if self._spec.get("waitStrategy", {}).get("name") == "legacy" else "watcher"
        flags = [f"--wait={'hookOnly' if options.get('disableWait') else strategy}"]
        flags += [f"--timeout={timeout_of(self._spec, action)}", f"--namespace={self._location.namespace}"]
        flags += [flag for field, flag in _SWITCHES.items() if options.get(field)]
        try:
            await self._run("helm", action, self._location.name, *arguments, *flags)
        except Failure as error:
            raise Failure(_in_flux_words(str(error))) from None

    async def _run(self, program: str, *arguments: str, stdin: bytes = b"") -> bytes:
        env = {"HOME": str(self._home), "KUBECONFIG": str(self._home / "kubeconfig")}
        env |= {"HELM_PLUGINS": str(self._home / "plugins"), "NO_PROXY": "127.0.0.1"}
        env |= {"PATH": os.pathsep.join([str(programs.ensure()), *os.get_exec_path()])}
        try:
            return await tools.run(program, *arguments, env=env, stdin=stdin)
        except Failure as error:
            raise Failure(str(error).replace(self._relay.url, self._relay.server)) from None


def _in_flux_words(message: str) -> str:
    """Both judge readiness with kstatus, but helm-controller does its own waiting and words the outcome differently."""
    message = re.sub(r"^(INSTALLATION|UPGRADE) FAILED: ", "", message)
    if not (waiting := _NOT_READY.findall(message)):
        return message
    failed = [entry for entry in waiting if entry[1] == "Failed"]
    listed = ", ".join(f"{name.replace('//', '/')} status: '{status}'" for name, status in failed or waiting)
    outcome = "failed early due to stalled resources" if failed else "timeout waiting for"
    return f"{message[: message.index('resource ')]}{outcome}: [{listed}]"
