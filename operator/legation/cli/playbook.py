"""`legation run playbook`: turns ansible-playbook's flags into an AgentRun or an AgentRunSchedule."""

import re
from collections.abc import Callable
from datetime import datetime
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from legation.cli.common import Context, Kubeconfig, Namespace, connect, namespace_of, run
from legation.cli.following import Follow, announce, warn
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.api.run import AgentRun

_Texts = list[str] | None


class Approval(StrEnum):
    REQUIRED = "Required"
    AFTER_CHECK = "AfterCheck"


def playbook(
    file: Annotated[Path, typer.Argument(help="The playbook, here or in the repository of --git.")],
    hosts: Annotated[_Texts, typer.Option(help="Addresses, separated by commas, in place of an inventory.")] = None,
    inventory: Annotated[
        _Texts, typer.Option("--inventory", "-i", help="A file or a folder, or `a,b,`. Defaults to ansible.cfg's.")
    ] = None,
    limit: Annotated[str | None, typer.Option("--limit", "-l", help="A host pattern.")] = None,
    tags: Annotated[_Texts, typer.Option("--tags", "-t", help="Run only the tasks with these tags.")] = None,
    skip_tags: Annotated[_Texts, typer.Option(help="Leave out the tasks with these tags.")] = None,
    extra_var: Annotated[
        _Texts,
        typer.Option(
            "--extra-vars",
            "--extra-var",
            "-e",
            help="As for Ansible: NAME=VALUE pairs, JSON, YAML or @FILE. May be repeated.",
        ),
    ] = None,
    check: Annotated[bool, typer.Option("--check/--no-check", "-C", help="Only show what would change.")] = False,
    diff: Annotated[bool, typer.Option("--diff", "-D", help="Show the changes to files.")] = False,
    verbose: Annotated[int, typer.Option("--verbose", "-v", count=True, help="More output. May be repeated.")] = 0,
    forks: Annotated[int | None, typer.Option("--forks", "-f", help="How many hosts to work on at once.")] = None,
    git: Annotated[str | None, typer.Option(help="The repository that has the project.")] = None,
    ref: Annotated[str | None, typer.Option(help="Its branch, tag or commit.")] = None,
    git_secret: Annotated[str | None, typer.Option(help="The Secret with its login.")] = None,
    project: Annotated[
        Path | None, typer.Option(help="A local folder to send. Without --hosts, it is found by itself.")
    ] = None,
    secret: Annotated[str | None, typer.Option(help="The Secret with the SSH or WinRM login.")] = None,
    vault_secret: Annotated[str | None, typer.Option(help="The Secret with a password for each vault ID.")] = None,
    vars_secret: Annotated[_Texts, typer.Option(help="A Secret whose keys are variables. May be repeated.")] = None,
    target: Annotated[str | None, typer.Option(help="Run it against this Target's cluster, and no hosts.")] = None,
    agent: Annotated[str | None, typer.Option(help="The AgentHost, in place of routing.")] = None,
    cloud: Annotated[str | None, typer.Option(help="The hosts' cloud, if their addresses are not enough.")] = None,
    region: Annotated[str | None, typer.Option(help="Their region.")] = None,
    network: Annotated[str | None, typer.Option(help="Their network.")] = None,
    window: Annotated[str | None, typer.Option(help="Book it into this ChangeWindow.")] = None,
    at: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%dT%H:%M:%S%z"], help="Book it for this time.")] = None,
    every: Annotated[str | None, typer.Option(help="Schedule it for each occurrence of this ChangeWindow.")] = None,
    schedule: Annotated[str | None, typer.Option(help="Or by this cron schedule.")] = None,
    time_zone: Annotated[str | None, typer.Option(help="That schedule's time zone. Defaults to UTC.")] = None,
    approval: Annotated[Approval | None, typer.Option(case_sensitive=False, help="Have it approved first.")] = None,
    host_key_checking: Annotated[bool, typer.Option(help="Check host keys against the Secret's known_hosts.")] = True,
    winrm: Annotated[bool, typer.Option(help="Connect by WinRM, and not by SSH.")] = False,
    timeout: Annotated[str, typer.Option(help="How long it may run.")] = "1h",
    name: Annotated[str | None, typer.Option(help="Its name. Defaults to a new one.")] = None,
    follow: Follow = True,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Submit a playbook, follow it, and exit with its result. Interrupting this does not cancel the run."""
    from legation.api.run import AgentRun
    from legation.api.run_schedule import AgentRunSchedule
    from legation.cli import extra_vars
    from legation.cli import project as local
    from legation.client import runs
    from legation.client.actions import words

    _need("--cloud", cloud, region=region, network=network)
    _need("--git", git, ref=ref, git_secret=git_secret)
    _need("--schedule", schedule, time_zone=time_zone)
    _exclusive(hosts=hosts is not None, inventory=inventory, target=target)
    _exclusive(git=git, project=project)
    _exclusive(window=window, at=at, every=every, schedule=schedule)
    for flag, value in {"limit": limit, "forks": forks, "secret": secret, "cloud": cloud, "winrm": winrm}.items():
        _exclusive(target=target, **{flag: value})
    if hosts is not None and not words(*hosts):
        raise Failure("--hosts names none")
    if (
        not (git or project or hosts)
        and (project := local.find(file, inventory or ())) is None
        and not (inventory or target)
    ):
        raise Failure(f"give --hosts or -i, since {file} is in no project whose ansible.cfg could name an inventory")

    place: Callable[[str], str] | None = str if git else None
    if project:
        place = partial(lambda top, path: local.within(top, Path(path)), project)
    work = _given(
        playbook=None if place else local.read_text(file),
        git=git and _given(url=git, ref=ref, path=file.as_posix(), secretRef=_named(git_secret)),
        **extra_vars.read(extra_var or (), has_vault=vault_secret is not None),
        check=check,
        diff=diff or None,
        tags=_tags(tags),
        skipTags=_tags(skip_tags),
        verbosity=min(verbose, 6) or None,
        vaultSecretRef=_named(vault_secret),
        varsFromSecrets=[_named(one) for one in vars_secret] if vars_secret else None,
    )
    if target:
        work["targetRef"] = _named(target)
    else:
        work |= _given(
            hosts=hosts and words(*hosts),
            inventory=local.inventory(inventory or (), place),
            limit=_limit(limit),
            forks=forks,
            credentialsSecretRef=_named(secret),
            location=cloud and _given(cloud=cloud, region=region, network=network),
            hostKeyChecking=host_key_checking,
            connection="winrm" if winrm else "ssh",
        )
    spec = {"kubernetes" if target else "ansible": work}
    spec |= _given(timeout=timeout, agentHostRef=_named(agent), approval=approval)
    stem = "-".join(re.findall("[a-z0-9]+", file.stem.lower()))[:40].rstrip("-") or "playbook"

    async def submit() -> "AgentRun | None":
        async with await connect(kubeconfig, context) as client:
            home = namespace_of(client, namespace)
            metadata = {"namespace": home, **({"name": name} if name else {"generateName": f"{stem}-"})}
            made: AgentRun | AgentRunSchedule
            async with runs.Upload(client, home) as upload:
                if project:
                    path, passwords = (
                        local.within(project, file),
                        await runs.vault_passwords(client, home, vault_secret),
                    )
                    archive = local.pack(project, passwords, partial(typer.echo, err=True))
                    work["configMapRef"] = await upload.store(archive, path)
                if every or schedule:
                    timing = _given(windowRef=_named(every), schedule=schedule, timeZone=time_zone)
                    made = await runs.submit(client, AgentRunSchedule, metadata, timing | {"template": spec}, warn)
                else:
                    timing = _given(windowRef=_named(window), runAt=at and at.isoformat())
                    made = await runs.submit(client, AgentRun, metadata, spec | timing, warn)
                await upload.hand_to(made)
            return await announce(client, made, follow=follow)

    if (ended := run(submit())) and ended.status.phase != "Succeeded":
        raise typer.Exit(1)


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _named(name: str | None) -> dict[str, str] | None:
    return None if name is None else {"name": name}


def _tags(typed: list[str] | None) -> list[str] | None:
    """As Ansible reads them: a tag may have a space in it. An empty one stays, so that it is refused."""
    return [tag.strip() for option in typed for tag in option.strip(",").split(",")] if typed else None


def _limit(pattern: str | None) -> str | None:
    """`@FILE` is a local file with a pattern on each line."""
    from legation.cli.project import read_text

    if pattern is None or not pattern.startswith("@"):
        return pattern
    return ",".join(read_text(Path(pattern[1:])).split())


def _flags(given: dict[str, object]) -> list[str]:
    return [f"--{name.replace('_', '-')}" for name, value in given.items() if value]


def _need(flag: str, value: object, **others: object) -> None:
    if not value and (flags := _flags(others)):
        raise Failure(f"{flags[0]} needs {flag}")


def _exclusive(**options: object) -> None:
    if len(flags := _flags(options)) > 1:
        raise Failure(f"give {flags[0]} or {flags[1]}, and not both")
