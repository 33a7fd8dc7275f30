"""Runs the user's own kubectl against a loopback server that turns each of its GETs into an inspection."""

import asyncio
import codecs
import json
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from aiohttp import web

from legation.api.text import printable
from legation.client.inspection import Inspector
from legation.errors import Failure
from legation.protocol.inspection import MAX_LOG, Answer, NotInspectableError


async def run_kubectl(inspector: Inspector, namespace: str, arguments: Sequence[str]) -> int:
    """Returns its exit status."""
    if (kubectl := shutil.which("kubectl")) is None:
        raise Failure("this runs kubectl, which is not on PATH")
    # Other users of this machine can reach the port, but cannot read the file that has this.
    prefix = f"/{secrets.token_hex(16)}"
    failure: asyncio.Future[Failure] = asyncio.get_running_loop().create_future()

    async def forward(request: web.Request) -> web.Response:
        path, accept = request.path.removeprefix(prefix), request.headers.get("Accept", "")
        try:
            answer = await inspector.read(path, request.query, accept)
        except NotInspectableError as error:
            answer = Answer.refusal(403, str(error))
        except Failure as error:  # kubectl would try again, and then say that the server could not be reached
            if not failure.done():
                failure.set_result(error)
            return await asyncio.Future[web.Response]()
        if answer.is_cut:
            warn(f"the log is longer than {MAX_LOG // 1024} KiB, so this is only its end")
        return web.Response(status=answer.status, body=answer.body, headers={"Content-Type": answer.content_type})

    app = web.Application()
    app.router.add_get(prefix + "/{path:.*}", forward, allow_head=False)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        with tempfile.TemporaryDirectory(prefix="legation-") as folder:
            config = Path(folder, "kubeconfig")
            config.write_text(_kubeconfig(f"http://127.0.0.1:{runner.addresses[0][1]}{prefix}", namespace))
            env = os.environ | {"KUBECONFIG": str(config), "KUBECACHEDIR": folder}
            return await _run([kubectl, *arguments], env, failure)
    finally:
        await runner.cleanup()


def warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


async def _run(command: Sequence[str], env: dict[str, str], failure: asyncio.Future[Failure]) -> int:
    """What goes to a terminal is the cluster's text, which must not be able to drive that terminal."""
    stdout, stderr = (asyncio.subprocess.PIPE if stream.isatty() else None for stream in (sys.stdout, sys.stderr))
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=stdout, stderr=stderr)
    ended = asyncio.gather(process.wait(), _show(process.stdout, sys.stdout), _show(process.stderr, sys.stderr))
    try:
        await asyncio.wait([ended, failure], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
    finally:
        if process.returncode is None:
            process.kill()
        status, *_ = await ended
    if failure.done():
        raise failure.result()
    return status


async def _show(pipe: asyncio.StreamReader | None, terminal: TextIO) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    while pipe and (chunk := await pipe.read(65536)):
        print(printable(decoder.decode(chunk), "\n\t"), end="", file=terminal, flush=True)


def _kubeconfig(server: str, namespace: str) -> str:
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "target",
        "clusters": [{"name": "target", "cluster": {"server": server}}],
        "contexts": [{"name": "target", "context": {"cluster": "target", "namespace": namespace}}],
    }
    return json.dumps(config)
