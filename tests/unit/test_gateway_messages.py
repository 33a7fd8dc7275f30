"""Whatever arrives at the gateway is understood, or refused with a reason."""

import base64
import json
from datetime import UTC, datetime, timedelta
from typing import get_args

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from legation.api import kubeconfig
from legation.protocol import changes, messages, signing, spire_admin, work
from tests.rig.gateway import URL, SmallHub

KEYS = signing.PrivateKeys(signing="01" * 32, sealing="02" * 32)
NOW = datetime(2027, 1, 1, tzinfo=UTC)
REQUEST = signing.Request(URL, "a" * 24, "/v1/hosts/a/poll", b"{}")
TOKEN_CLAIMS = {"jti": "1", "iat": 1798761600, "exp": 1798761630}
CLAIM = {"claim": "c" * 32}
REPORT = {
    "version": "1.0",
    "running": 1,
    "runs": ["a"],
    "policyError": "é\n",
    "trustedUntil": "2030-01-01T00:00:00Z",
    "verdict": {"passed": True},
    "refused": {"digest": "d"},
    "upgrade": {"id": "ab", "state": "Done"},
}
SAMPLES = {
    messages.Poll: {"report": REPORT, "wait": 0},
    messages.Enrol: {"code": "lgc_a", "keys": KEYS.public.wire()},
    messages.PublicKeys: KEYS.public.wire(),
    work.Part: {**CLAIM, "number": 1},
    work.Progress: {**CLAIM, "number": 2, "text": "ok\x1b"},
    work.Finish: {**CLAIM, "result": {"succeeded": True, "reason": "Done", "recap": [{"host": "a", "ok": 1}]}},
    changes.ChangeMessage: {
        **CLAIM,
        "id": "a" * 24,
        "previews": [{"step": "s", "warnings": ["w"]}],
        "journal": {"steps": [{"state": "Applied"}], "reason": "Applied"},
    },
    spire_admin.AdminRequest: {"id": "spiffe://a/b", "selectors": ["unix:uid:0"], "x509TTL": 5},
}

awkward = st.sampled_from(
    [10**17, -(10**17), 10**400, 1e308, float("nan"), float("inf"), "\ud800", "\0", "x" * 600, [[]] * 70, {}]
) | st.sampled_from(["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2030-01-01T00:00:00"])
values = awkward | st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


def places(node, path=()):
    yield path
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield from places(child, (*path, key))


def changed(node, path, change):
    if not path:
        return change(node)
    copy = node.copy()
    copy[path[0]] = changed(node[path[0]], path[1:], change)
    return copy


def spoiled(sample):
    """With anything at all in one of its places."""
    return st.builds(
        lambda path, value: changed(sample, path, lambda _: value), st.sampled_from([*places(sample)]), values
    )


def bodies(sample):
    text = json.dumps(sample).encode()
    spliced = st.builds(
        lambda at, more: text[:at] + more + text[at + 1 :], st.integers(0, len(text)), st.binary(max_size=3)
    )
    return spoiled(sample).map(lambda value: json.dumps(value).encode()) | spliced | st.sampled_from([b"", b"[" * 5000])


def part(content):
    content = content if isinstance(content, bytes) else json.dumps(content).encode()
    return base64.urlsafe_b64encode(content).rstrip(b"=").decode()


def signed(header, claims):
    text = f"{part(header)}.{part(claims)}"
    return f"{text}.{part(KEYS.signer.sign(text.encode()))}"


def tokens(claims):
    """Rightly signed, so that the claims are read, or else no token at all."""
    header = {"alg": "EdDSA", "typ": "JWT", "kid": "k"}
    return (
        st.builds(signed, st.just(header), spoiled(claims) | bodies(claims))
        | st.builds(signed, bodies(header) | values.map(lambda v: header | {"crit": v, "b64": v}), st.just(claims))
        | st.text(st.characters(min_codepoint=33, max_codepoint=255, exclude_characters="\x7f"), max_size=30)
    )


@pytest.mark.parametrize("model", SAMPLES, ids=lambda model: model.__name__)
@settings(max_examples=40)
@given(data=st.data())
def test_a_message_is_refused_or_else_survives_being_stored(model, data):
    try:
        message = model.model_validate_json(data.draw(bodies(SAMPLES[model])))
    except ValidationError:
        return
    assert model.model_validate_json(message.model_dump_json(by_alias=True)) == message
    assert model.model_validate(message.wire()) == message


@given(st.sampled_from([(model, path) for model, sample in SAMPLES.items() for path in places(sample)]), values)
def test_an_unknown_field_changes_nothing_wherever_it_is(place, value):
    model, path = place
    assume("\\ud800" not in json.dumps(value))  # that is not JSON
    later = changed(SAMPLES[model], path, lambda node: node | {"later": value} if isinstance(node, dict) else node)
    assert model.model_validate_json(json.dumps(later)) == model.model_validate(SAMPLES[model])


@given(st.binary(max_size=40), st.integers(-120, 120))
def test_a_signature_holds_for_its_own_request_and_from_30_s_before_to_60_s_after(body, seconds):
    request = signing.Request(URL, REQUEST.agent_id, REQUEST.path, body)
    token, then = request.sign(KEYS, NOW), NOW + timedelta(seconds=seconds)
    if -30 <= seconds < 60:
        assert request.verify(token, KEYS.public.signing, then)[1] >= max(NOW, then).timestamp() + 60
    else:
        with pytest.raises(signing.InvalidRequestError, match="expired"):
            request.verify(token, KEYS.public.signing, then)
    for field, other in {"gateway": URL + "/", "agent_id": "b" * 24, "path": "/", "body": body + b" "}.items():
        with pytest.raises(signing.InvalidRequestError):
            signing.Request(**vars(request) | {field: other}).verify(token, KEYS.public.signing, NOW)


@given(st.integers(0, 10**6), st.integers(0, 6))
def test_no_bit_of_a_token_can_be_changed(position, bit):
    token = signed({"alg": "EdDSA"}, REQUEST._bound | TOKEN_CLAIMS)
    assert REQUEST.verify(token, KEYS.public.signing, NOW)[0] == "1"
    at = position % (len(token) - 1)  # base64 leaves bits of the last character unused
    with pytest.raises(signing.SignatureError):
        REQUEST.verify(token[:at] + chr(ord(token[at]) ^ 1 << bit) + token[at + 1 :], KEYS.public.signing, NOW)


@settings(max_examples=200)
@given(tokens(REQUEST._bound | TOKEN_CLAIMS))
def test_whatever_an_agent_signs_is_refused_or_else_has_an_id_that_is_soon_forgotten(token):
    try:
        request_id, until = REQUEST.verify(token, KEYS.public.signing, NOW)
    except (signing.SignatureError, signing.InvalidRequestError):
        return
    assert isinstance(request_id, str) and len(request_id) <= 32
    assert 60 <= until - NOW.timestamp() <= 90


ACCOUNT = {"sub": "s", "iss": "i", "aud": ["a"], "kubernetes.io": {"serviceaccount": {"uid": "u"}}} | TOKEN_CLAIMS


@given(tokens(ACCOUNT))
@example(signed({"alg": "EdDSA"}, ACCOUNT | {"exp": 10**17}))
def test_a_strangers_token_is_read_or_else_none(token):
    claims = kubeconfig.read_claims(token)
    assert claims is None or claims.expires_at.tzinfo is UTC


@pytest.fixture(scope="module")
def gateway():
    with SmallHub().serving() as hub:
        yield hub


ROUTES = {"poll": messages.Poll, "enrol": messages.Enrol, "keys": messages.PublicKeys, "attest": messages.PublicKeys}


@given(st.sampled_from([*ROUTES]), st.data())
def test_any_signed_body_gets_an_answer_or_a_short_reason(gateway, action, data):
    body = data.draw(bodies({"report": REPORT} if action == "poll" else SAMPLES[ROUTES[action]]))
    status, answer = gateway.enrol(KEYS).call(action, body)
    assert status == 200 or (status in (400, 401) and 0 < len(answer["error"]) < 200)


@given(st.sampled_from([*get_args(messages.Action), "run", "spire"]), tokens(ACCOUNT))
def test_no_token_that_is_for_something_else_opens_any_route(gateway, route, token):
    agent = gateway.enrol(KEYS)
    paths = {"run": work.path(agent.run(0), "claim"), "spire": spire_admin.path("agents")}
    body = json.dumps(SAMPLES[ROUTES[route]] if route in ROUTES else {}).encode()
    status, answer = gateway.send(paths.get(route) or messages.path(agent.id, route), body, token)
    assert [*answer] == ["error"] and (status == 401 or (route, status) == ("spire", 429))  # 50 a second
