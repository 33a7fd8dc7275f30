"""How the demo runs a command, shows it, and checks the outcome."""

import json
import os
import shlex
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

from rich.console import Console

from legation import bundled
from legation.errors import Failure
from legation.sandbox import programs
from legation.sandbox.hub import Sandbox
from legation.sandbox.pod import LEGATION

_PATIENCE = 60


class Stage:
    def __init__(self, sandbox: Sandbox, console: Console, began: float) -> None:
        self._sandbox = sandbox
        self._console = console
        self._began = began

    @cached_property
    def _env(self) -> dict[str, str]:
        return os.environ | self._sandbox.env()

    def _get(self, *what: str) -> Any:
        return json.loads(self._sandbox.hub.kubectl("get", *what, "--output=json"))

    def _run(self, program: str, *arguments: str, stdin: str = "", shown: str = "", quiet: bool = False) -> str:
        self._console.print(f"  $ {shown or shlex.join([program, *arguments])}", style="cyan")
        output = programs.run(
            [*(LEGATION if program == "legation" else [program]), *arguments], env=self._env, stdin=stdin
        )
        if not quiet:
            self._quote(output)
        return output

    def _apply(self, example: str) -> None:
        text = (bundled.EXAMPLES / example).read_text().replace("registry.example.com", self._sandbox.registry)
        text = text.replace("plainHTTP: false", "plainHTTP: true").replace("insecure: false", "insecure: true")
        self._run("kubectl", "apply", "-f", "-", stdin=text, shown=f"kubectl apply -f examples/{example}")

    def _refused(self, *command: str, shown: str = "") -> str:
        try:
            self._run(*command, shown=shown, quiet=True)
        except Failure as refusal:
            self._quote(str(refusal).removeprefix("kubectl failed: "))
            return str(refusal)
        return ""

    def _quote(self, output: str) -> None:
        for line in output.splitlines():
            self._console.print(f"    {line}", style="dim")

    def _step(self, title: str) -> None:
        self._console.print(f"\n[{time.monotonic() - self._began:4.1f} s] {title}", style="bold")

    def _passed(self, claim: str) -> None:
        self._console.print(f"  ok: {claim}", style="green")

    def _check(self, claim: str, holds: bool) -> None:
        if not holds:
            raise Failure(f"this check failed: {claim}. The logs are in {self._sandbox.directory / 'logs'}")
        self._passed(claim)

    def _wait(self, claim: str, holds: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not (held := bool(holds())) and time.monotonic() < deadline:
            time.sleep(0.25)
        self._check(claim, held)
