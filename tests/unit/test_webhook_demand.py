import pytest

from legation.admission import webhook


@pytest.mark.parametrize(
    ("calls", "now", "in_demand"),
    [
        pytest.param([], 0, False, id="nobody"),
        pytest.param([0, 0.02], 0.03, False, id="one write"),
        pytest.param([0, 0.3, 0.6], 0.7, True, id="one write after another"),
        pytest.param([0, 0.3, 0.6], 1.2, False, id="they have ended"),
        pytest.param([0, 0.3, 0.6, 5], 5.1, False, id="one write, later"),
    ],
)
def test_the_queues_give_way_only_while_calls_go_on(monkeypatch, calls, now, in_demand):
    server = webhook.Webhook(None, [], None, ("", 0))
    monkeypatch.setattr(webhook, "monotonic", iter([*calls, now]).__next__)
    for _ in calls:
        server._note_demand()
    assert server.is_busy() == in_demand
