"""Jobs for the process engine, and the trees that they play."""

import io
import json
import tarfile

from legation.agent.execution import Limits, ProcessEngine, execute
from legation.protocol import work
from legation.protocol.verdict import Verdict

WORKER = Limits(None, Verdict(), allow_loopback=True)


def tree(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            data = (content if isinstance(content, str) else json.dumps(content)).encode()
            (member := tarfile.TarInfo(name)).size = len(data)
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


async def carry_out(job, files=None, output=None, **credentials):
    output = [] if output is None else output
    async with ProcessEngine() as engine:
        content, secrets = tree(files) if files else b"", work.Credentials(**credentials)
        result = await execute(job, secrets, content, engine=engine, limits=WORKER, emit=output.append)
    return result, "".join(output)
