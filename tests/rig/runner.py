"""Jobs for the process engine, and the trees that they play."""

import fcntl
import hashlib
import io
import json
import tarfile
from types import SimpleNamespace

import pytest

from legation.agent.execution import Limits, ProcessEngine, execute, process
from legation.protocol import work
from legation.protocol.verdict import Verdict
from legation.sandbox import programs
from tests.rig.containers import PYTHON, ROOT
from tests.rig.world import run

WORKER = Limits(None, Verdict(), allow_loopback=True)


@pytest.fixture
def shipped_python(tripwire, monkeypatch):
    """Runners get the image's version of Python, and so its ansible-core, whichever the tests run on."""
    lock = ROOT / "requirements.lock"
    venv = (
        programs.cache() / f"runner-{hashlib.sha256(f'{ROOT} {PYTHON} {lock.read_text()}'.encode()).hexdigest()[:12]}"
    )
    programs.cache().mkdir(parents=True, exist_ok=True)
    with venv.with_suffix(".lock").open("w") as guard, tripwire.installing():
        fcntl.flock(guard, fcntl.LOCK_EX)
        if not (source := venv / f"lib/python{PYTHON}/site-packages/legation.pth").exists():
            run(programs.python(PYTHON), "-m", "venv", "--clear", venv)
            run(
                venv / "bin/pip",
                "install",
                f"--constraint={lock}",
                "ansible-core",
                "ansible-runner",
                "pywinrm",
                "psutil",
            )
            source.write_text(str(ROOT / "operator"))
    monkeypatch.setattr(process, "sys", SimpleNamespace(executable=str(venv / "bin/python")))
    return venv / "bin/python"


def tree(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            data = (content if isinstance(content, str) else json.dumps(content)).encode()
            (member := tarfile.TarInfo(name)).size = len(data)
            member.mode = 0o755 if data.startswith(b"#!") else 0o644
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def play(*tasks, **settings):
    return {"site.yml": [{"hosts": "all", "connection": "local", "gather_facts": False, "tasks": tasks, **settings}]}


def job(timeout=60, inventory=None, **options):
    return work.Job(
        id="0" * 24,
        type=work.ANSIBLE,
        timeout=timeout,
        inventory=work.Inventory(**{"hosts": ["127.0.0.1"], **(inventory or {})}),
        play=work.Play(path="site.yml", **options),
    )


async def read_and_carry_out(files, source=None, output=None, **given):
    """A project with its own inventory, in the two jobs that the hub would give. Returns the last one's result."""
    credentials = {name: given.pop(name) for name in list(given) if name in work.Credentials.model_fields}
    first = job(inventory={"hosts": [], "source": source}, **given).model_copy(update={"needs_projects": True})
    result, said = await carry_out(first, files, output, **credentials)
    if result.listing is None:
        return result, said
    routed = first.inventory.model_copy(update={"listed": result.listing.hosts})
    result, more = await carry_out(first.model_copy(update={"inventory": routed}), files, **credentials)
    return result, said + more


async def carry_out(job, files=None, output=None, **credentials):
    output = [] if output is None else output
    async with ProcessEngine() as engine:
        content, secrets = tree(files) if files else b"", work.Credentials(**credentials)
        result = await execute(job, secrets, content, engine=engine, limits=WORKER, emit=output.append)
    return result, "".join(output)
