"""Each parser of ours gives a value or a clear refusal, whatever it is given. `make fuzz` runs these at length.

Schedules are in test_schedule.py, and the gateway's messages in test_gateway_messages.py.
"""

import re
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import example, given
from hypothesis import strategies as st

from legation import clientconfig, image_names, pki
from legation.api import times
from legation.api.login import Login
from legation.api.selector import Requirement, Selector
from legation.errors import Failure
from legation.protocol.masking import masked

KEY, NAME = Ed25519PrivateKey.from_private_bytes(bytes(32)), x509.Name.from_rfc4514_string("CN=test")
LIFE = datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC)
CA = pki.pem([x509.CertificateBuilder(NAME, NAME, KEY.public_key(), 1, *LIFE).sign(KEY, None)]).decode()
KUBECONFIG = Login("https://cluster.example.com", CA, "t0ps3cret", "shop").kubeconfig()


def made_of(*words):
    """Text from a format's own words gets much further into its parser than random text does."""
    return st.lists(st.sampled_from(words) | st.text(max_size=2), max_size=12).map("".join)


def edits_of(sample, *words):
    def edited(edits):
        text = sample
        for at, cut, new in edits:
            text = text[:at] + new + text[at + cut :]
        return text

    new = st.sampled_from(words).map(str.encode) | st.binary(max_size=3)
    return st.lists(st.tuples(st.integers(0, len(sample)), st.integers(0, 30), new), max_size=3).map(edited)


@given(made_of("0", "1", "90", "9999999999", ".", ".5", "ms", "s", "m", "h", "d", "-", " ", "\n", "\u0661"))
@example("9999999999h" * 3)
def test_a_duration_is_in_range_or_refused_by_its_settings_name(text):
    try:
        found = times.duration_setting("soak", text, "1s", "24h")
    except Failure as error:
        assert re.match(r"soak(: .* is not a duration| is .*; it must be at least)", str(error), re.DOTALL)
    else:
        assert abs(times.parse_duration(times.format_duration(found)) - found) <= timedelta(seconds=0.5)


WORDS = st.sampled_from(["a", "b", "c"])
VALUES = st.sampled_from(["", "1", "2"])
REQUIREMENTS = st.builds(Requirement, key=WORDS, operator=st.sampled_from(["Exists", "DoesNotExist"])) | st.builds(
    Requirement, key=WORDS, operator=st.sampled_from(["In", "NotIn"]), values=st.lists(VALUES, min_size=1)
)


@given(st.dictionaries(WORDS, VALUES, max_size=1), st.lists(REQUIREMENTS, max_size=4), st.dictionaries(WORDS, VALUES))
def test_a_selector_matches_where_each_of_its_parts_does(wanted, requirements, labels):
    selector, twin = (Selector(match_labels=wanted, match_expressions=requirements) for _ in range(2))
    expected = wanted.items() <= labels.items() and all(one.matches(labels) for one in requirements)
    assert selector.matches(labels) == expected
    assert selector == twin and selector.wire() == twin.wire()  # having been used is no edit


@given(made_of("localhost", "example.com", ":5000", "/", "app", ":", "1.0", "@", "sha256:", "[::1]", "\n"))
def test_no_part_of_an_images_name_is_lost(name):
    repository, tag, digest = image_names.split(name)
    assert repository + (f":{tag}" if tag else "") + ("@" if "@" in name else "") + digest == name
    assert (registry := image_names.registry_of(name)) == "docker.io" or name.startswith(f"{registry}/")


YAML = (
    "&a ",
    "*a",
    "!!binary ",
    "!!int ",
    "!!python/name:os.system ",
    "<<: ",
    "[",
    "{",
    "}",
    '"',
    ",",
    "null",
    "1e3",
    "\n---\n",
)


@given(edits_of(KUBECONFIG, *YAML, '"exec": {},', "https://[", "\\ud800", "\\0") | made_of(*YAML).map(str.encode))
@example(KUBECONFIG.replace(b"cluster.example.com", b"[a"))
def test_a_kubeconfig_is_read_or_refused_without_quoting_its_token(content):
    try:
        clientconfig.parse(content)
    except ValueError as error:
        assert re.match("(it|its|two of its) ", str(error)) and "t0ps3cret" not in str(error)
    try:
        login = Login.read(content, "It")
    except Failure as error:
        assert str(error).startswith("It has ") and "t0ps3cret" not in str(error)
    else:
        assert Login.read(login.kubeconfig(), "It") == login


AROUND = made_of(
    "token", "=", ": ", "Bearer ", "://", "@", "eyJ", "'", "-----BEGIN ", "PRIVATE KEY-----", "A" * 59, "\n"
)
SECRETS = "password=s3cr3t", "https://ann:s3cr3t@example.com", f"eyJs3cr3t{'a' * 16}", "Authorization: Bearer s3cr3t"


@given(AROUND, st.sampled_from(SECRETS), AROUND)
@example("token=", SECRETS[-1], "")
def test_a_secret_is_masked_whatever_is_around_it(before, secret, after):
    assert "s3cr3t" not in masked(f"{before} {secret} {after}")
