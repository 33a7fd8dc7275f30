"""`legation doctor`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from legation.cli.common import Context, Format, Kubeconfig, Output, connect, print_document, printable, run
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.doctor.findings import Finding

Findings = list[tuple[str, "Finding"]]


def doctor(
    namespace: Annotated[
        str,
        typer.Option(
            "--namespace", "-n", help="Check only this namespace's Targets and Registries. With --launch, the host's."
        ),
    ] = "",
    everywhere: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="Check those of every namespace, which is the default.")
    ] = False,
    operator_namespace: Annotated[str, typer.Option(help="Where the operator is. By default it is searched for.")] = "",
    host_class: Annotated[str, typer.Option("--class", help="The AgentHostClass for --launch.")] = "",
    launch: Annotated[
        bool, typer.Option("--launch", help="Build one host, wait for its agent, remove it, and look for leftovers.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="With --launch, do not ask first.")] = False,
    output: Output = Format.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Check the installation and say how to fix it. Exits 1 if a check fails. Only --launch changes anything."""
    if everywhere and namespace:
        raise Failure("give either --namespace or --all-namespaces")
    if launch != bool(host_class):
        raise Failure("give --class and --launch together; `kubectl get agenthostclasses` has the names")
    if launch:
        found = _launch(host_class, namespace, yes, output, kubeconfig, context)
    else:
        found = _examine(namespace, operator_namespace, output, kubeconfig, context)
    if not _is_healthy(found):
        raise typer.Exit(1)


def _examine(
    namespace: str, operator_namespace: str, output: Format, kubeconfig: Path | None, context: str | None
) -> Findings:
    from legation.doctor.checkup import CHECKS, examine
    from legation.doctor.findings import WORST_FIRST
    from legation.doctor.install import Install

    async def look() -> Findings:
        async with await connect(kubeconfig, context) as client:
            return await examine(Install(client, namespace=namespace, operator_namespace=operator_namespace))

    found = sorted(run(look()), key=lambda entry: WORST_FIRST.index(entry[1].result))
    if output is Format.TABLE:
        _print_table(found, max(map(len, CHECKS)))
    else:
        print_document(_document(found), output)
    return found


def _launch(
    name: str, namespace: str, yes: bool, output: Format, kubeconfig: Path | None, context: str | None
) -> Findings:
    from legation.api.hostclass import AgentHostClass
    from legation.doctor.launch import Report, Trial
    from legation.hub.resources import resource_of

    async def try_out() -> Report:
        async with await connect(kubeconfig, context) as client:
            if (body := await client.get(resource_of(AgentHostClass), ("", name))) is None:
                raise Failure(f"there is no AgentHostClass {name!r}; see `kubectl get agenthostclasses`")
            host_class = AgentHostClass.model_validate(body)
            trial = Trial(client, host_class, namespace, lambda line: typer.echo(printable(line), err=True))
            await trial.rehearse()
            typer.echo(trial.plan(), err=True)
            if not yes and not typer.confirm("Go ahead?", err=True):
                raise Failure("nothing was created")
            await trial.run()
            return trial.report

    report = run(try_out())
    if output is not Format.TABLE:
        details = {"facts": report.facts, "timeline": report.timeline, "consoleLog": report.console_log}
        print_document(_document(report.findings) | details, output)
        return report.findings
    sections = {
        "Setting": [f"{fact}: {value}" for fact, value in report.facts.items()],
        "Timeline": report.timeline,
        "The end of the VM's console": report.console_log.splitlines(),
    }
    for heading, lines in sections.items():
        if lines:
            typer.echo("\n".join([f"\n{heading}", *(f"  {printable(line)}" for line in lines)]))
    typer.echo()
    _print_table(report.findings, max(len(check) for check, _ in report.findings))
    return report.findings


def _is_healthy(found: Findings) -> bool:
    return all(finding.result != "failed" for _, finding in found)


def _document(found: Findings) -> dict[str, object]:
    return {"healthy": _is_healthy(found), "items": [{"check": check, **asdict(finding)} for check, finding in found]}


def _print_table(found: Findings, longest_check: int) -> None:
    results = [finding.result for _, finding in found]
    left, middle = max(map(len, results)) + 2, longest_check + 2
    for check, finding in found:
        typer.echo(f"{finding.result:<{left}}{check:<{middle}}{printable(finding.detail)}")
        if finding.fix:
            typer.echo(f"{'':<{left + middle}}Fix: {printable(finding.fix)}")
    typer.echo("\n" + ", ".join(f"{result}: {results.count(result)}" for result in dict.fromkeys(results)))
