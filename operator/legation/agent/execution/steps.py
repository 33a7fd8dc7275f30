"""Builds the command for each step. A field is only ever the value of a flag, or follows `--`."""

import json
from collections.abc import Sequence

from legation.api.steps import HelmUpgrade, Manifests, Step
from legation.errors import Stalled
from legation.reasons import Reason
from legation.runner.plan import Command

# --ignore-not-found does not cover an object whose whole kind is gone.
_KIND_IS_GONE = (
    r"(error: )?(resource mapping not found|unable to recognize) .*: no matches for kind .*"
    r"|ensure CRDs are installed first|Warning: .*"
)


def build(steps: Sequence[Step], timeout: int) -> tuple[list[Command], dict[str, str]]:
    """The commands, and the files that they read."""
    commands, files = [], {}
    for number, step in enumerate(steps, 1):
        name = f"step-{number}.json"
        command, files[name] = _command(step, f"../{name}", f"--timeout={timeout}s")
        command["heading"] = f"Step {number} of {len(steps)}: {command['heading']}"
        commands.append(command)
    return commands, files


def _command(step: Step, file: str, timeout: str) -> tuple[Command, str]:
    match step.apply, step.delete, step.helm_upgrade, step.helm_uninstall:
        case Manifests() as objects, None, None, None:
            flags = ["--server-side", "--field-manager=legation", "--force-conflicts", f"--filename={file}"]
            return Command(heading=f"apply {_count(objects)}", arguments=["kubectl", "apply", *flags]), _stream(objects)
        case None, Manifests() as objects, None, None:
            arguments = ["kubectl", "delete", "--ignore-not-found", timeout, f"--filename={file}"]
            command = Command(heading=f"delete {_count(objects)}", arguments=arguments, harmless=_KIND_IS_GONE)
            return command, _stream(objects)
        case None, None, HelmUpgrade() as chart, None:
            heading = f"helm upgrade {chart.namespace}/{chart.release} to {chart.chart} {chart.version}"
            values = json.dumps(chart.values or {}, ensure_ascii=False)  # YAML cannot read JSON's surrogate pairs
            return Command(heading=heading, arguments=_upgrade(chart, file, timeout)), values
        case None, None, None, gone if gone:
            flags = ["--ignore-not-found", f"--namespace={gone.namespace}", timeout]
            heading = f"helm uninstall {gone.namespace}/{gone.release}"
            return Command(heading=heading, arguments=["helm", "uninstall", *flags, "--", gone.release]), ""
    raise Stalled(Reason.POLICY_DENIED, "A step must be exactly one of apply, delete, helmUpgrade and helmUninstall.")


def _upgrade(chart: HelmUpgrade, values: str, timeout: str) -> list[str]:
    if chart.chart.startswith("oci://") == bool(chart.repository):
        raise Stalled(Reason.POLICY_DENIED, "A chart must be an oci:// address, or a name together with repository.")
    return [
        *("helm", "upgrade", "--install", "--create-namespace", timeout),
        *(f"--namespace={chart.namespace}", f"--version={chart.version}", f"--values={values}"),
        *([f"--repo={chart.repository}"] if chart.repository else []),
        *(["--plain-http"] if chart.plain_http else []),
        *(["--wait"] if chart.wait else []),
        *("--", chart.release, chart.chart),
    ]


def _count(objects: Manifests) -> str:
    return "1 object" if len(objects.manifests) == 1 else f"{len(objects.manifests)} objects"


def _stream(objects: Manifests) -> str:
    return "".join(f"{json.dumps(manifest)}\n" for manifest in objects.manifests)
