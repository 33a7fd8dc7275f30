import kopf
import pytest

from legation.admission.webhook import Webhook
from legation.api.target import Target
from legation.hub.feature import Rule


async def test_a_rule_that_fails_is_logged_and_the_write_is_refused(caplog):
    async def broken(author, new, old):
        raise KeyError("a bug")

    ((plural, validate),) = Webhook(None, [Rule(Target, broken)], None, ("", 0)).validators()
    with pytest.raises(kopf.AdmissionError, match="see the operator's log") as refusal:
        await validate(body={"metadata": {"name": "a"}}, old=None, userinfo={}, warnings=[])
    assert (plural, refusal.value.code, "KeyError: 'a bug'" in caplog.text) == ("targets", 500, True)
