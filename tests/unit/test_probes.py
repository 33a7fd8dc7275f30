"""The doctor's dialling, where no server is needed."""

import asyncio
from types import SimpleNamespace

import pytest

from legation.doctor import agents, probes
from legation.doctor.findings import CannotCheckError
from legation.doctor.install import Install


async def test_an_address_that_cannot_be_parsed_is_a_finding():
    finding = await probes.dial("https://[::1", None, setting="gateway.url", untrusted="")
    assert finding.result == "failed" and "Correct gateway.url" in finding.fix


async def test_a_slow_list_of_targets_is_not_cut_off_by_the_timeout_of_a_dial(monkeypatch):
    arguments = ["--agent-apiserver-url=https://127.0.0.1:1", "--agent-apiserver-ca-file=/unmounted"]
    pod = {"containers": [{"name": "operator", "args": arguments}]}
    deployment = {"metadata": {"name": "legation"}, "spec": {"template": {"spec": pod}}}

    async def listed(resource, *_, **__):
        for _ in range(5):
            await asyncio.sleep(0)
        return [deployment] if resource.kind == "Deployment" else []

    monkeypatch.setattr(probes, "_SECONDS", 0)
    install = Install(SimpleNamespace(list=listed), namespace="", operator_namespace="")
    with pytest.raises(CannotCheckError, match="no Target has been given it"):
        await anext(agents.address(install))
    assert await install.targets == []
