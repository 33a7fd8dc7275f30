from legation.hosts.clouds import throttling


async def test_calls_settle_at_what_a_cloud_allows_and_speed_up_when_it_allows_more(monkeypatch):
    clock, paced = [0.0], throttling.Throttle()

    async def sleep(seconds):
        clock[0] += seconds

    async def calls(count, per_second):
        """How long they took, and how many were throttled, by a cloud that saves up two seconds' worth."""
        began, allowance, throttled = clock[0], 0.0, 0
        for _ in range(count):
            before = clock[0]
            await paced.wait()
            clock[0] += 0.001
            allowance = min(allowance + (clock[0] - before) * per_second, 2 * per_second)
            paced.note(throttled=allowance < 1)
            throttled += allowance < 1
            allowance -= allowance >= 1
        return clock[0] - began, throttled

    monkeypatch.setattr(throttling, "monotonic", lambda: clock[0])
    monkeypatch.setattr(throttling.asyncio, "sleep", sleep)
    took, throttled = await calls(1000, per_second=2)
    assert throttled < 150 and (1000 - throttled) / took > 1.6
    await calls(200, per_second=10_000)
    assert paced.gap < 0.001
