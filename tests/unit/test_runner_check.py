from types import SimpleNamespace
from unittest.mock import AsyncMock

from legation.agent import runner_check
from legation.errors import Failure
from legation.protocol.policy import Policy


async def test_a_failed_check_is_repeated_after_a_pause_and_a_passed_one_never(monkeypatch):
    engine = SimpleNamespace(check=AsyncMock(side_effect=[Failure("no\nnftables"), None]))
    check, seen = runner_check.RunnerCheck(engine), []
    for second in (0, 14, 15, 1000):
        monkeypatch.setattr(runner_check, "monotonic", lambda second=second: second)
        await check.update(Policy.standard(["10.0.0.0/8"]))
        seen.append((check.error, engine.check.await_count))
    assert seen == [("no nftables", 1), ("no nftables", 1), ("", 2), ("", 2)]


async def test_an_agent_that_only_makes_changes_needs_no_runner():
    check = runner_check.RunnerCheck(SimpleNamespace(check=AsyncMock(side_effect=Failure("no Docker"))))
    await check.update(Policy(job_types=["agent_change"], ranges=[], ports=[]))
    assert check.error == ""
