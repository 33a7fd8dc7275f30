"""`python -m legation.runner --in FOLDER`, or `--confined` as a container's first process."""

import json
import os
import sys
from pathlib import Path

from legation.runner import supervisor
from legation.runner.plan import KUBECONFIG, Plan, Report, RunError


def _work(plan: Plan, folder: Path) -> Report:
    for name in ("home", "tmp"):
        (folder / name).mkdir()
    for name, text in plan["files"].items():
        (folder / name).write_text(text, "utf-8")
    os.environ.update(
        HOME=str(folder / "home"),
        TMPDIR=str(folder / "tmp"),
        LC_ALL="en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
    )
    if KUBECONFIG in plan["files"]:
        os.environ["KUBECONFIG"] = os.environ["K8S_AUTH_KUBECONFIG"] = str(folder / KUBECONFIG)
        (folder / KUBECONFIG).chmod(0o600)
    if given := plan.get("project") or plan["playbook"]:
        from legation.runner import playbook

        return playbook.run(given, folder)
    from legation.runner import commands

    return commands.run(plan["commands"], folder)


def _folder(arguments: list[str]) -> Path:
    match arguments:
        case ["--in", folder]:
            return Path(folder)
        case ["--confined"]:
            from legation.runner import confinement

            return confinement.enter(json.loads(sys.stdin.buffer.readline()))
    sys.exit(__doc__)


def main() -> None:
    try:
        folder = _folder(sys.argv[1:])
        report = supervisor.supervise(_work, folder)
    except RunError as stop:
        report = stop.report
    report["knows_projects"] = True
    print(f"\n{json.dumps(report)}", file=sys.stderr, flush=True)
    os._exit(0)  # the agent is waiting, and there is nothing to tidy


if __name__ == "__main__":
    main()
