"""The registry client against the ways of the hosted registries: scopes, refusals and throttling."""

import json

import pytest

from legation.errors import Blocked
from legation.oci import chart, connection
from legation.oci.access import Access, Login, login_from_secret
from legation.oci.client import RegistryClient
from tests.rig import hosted
from tests.rig.registries import PASSWORD, USER

LOGIN = Login(USER, PASSWORD)


def client_for(registry, login=LOGIN, **options):
    return RegistryClient(Access(registry.host, login=login, ca=hosted.CA), **options)


def packed(version):
    return chart.pack({"name": "b", "version": version}, {})


@pytest.mark.parametrize("kind", [hosted.Acr, hosted.Quay])
async def test_charts_are_pushed_listed_and_removed(kind):
    with kind() as registry:
        async with client_for(registry) as client:
            for repository in ("a/b", "a/c"):
                assert await client.tags(repository) == []
                await client.push(repository, packed("0.0.1"))
                await client.push(repository, packed("0.0.2"))
                assert await client.remove(repository, "0.0.1")
                assert await client.tags(repository) == ["0.0.2"]


async def test_what_one_challenge_demands_is_asked_for_at_once_for_the_next_repository():
    with hosted.Acr() as registry:
        async with client_for(registry) as client:
            await client.tags("a/b")
            registry.requests.clear()
            await client.tags("a/c")
    assert [request.path for request in registry.requests] == ["/oauth2/token", "/v2/a/c/tags/list"]


async def test_a_challenges_scope_for_another_name_is_kept_too():
    with hosted.WithTokens() as registry:
        challenge = f'Bearer realm="https://{registry.host}/token",scope="repository:mapped/a/b:pull"'
        registry.interruptions.append(hosted.error(401, "UNAUTHORIZED", Www_Authenticate=challenge))
        async with client_for(registry) as client:
            await client.tags("a/b")
    assert registry.requests[1].query["scope"] == ["repository:a/b:pull,push", "repository:mapped/a/b:pull"]


async def test_a_challenge_from_behind_a_redirect_gets_no_login():
    with hosted.Registry() as registry, hosted.WithTokens() as storage:
        registry.interruptions.append((307, {"Location": f"https://{storage.host}/v2/"}, b""))
        async with client_for(registry) as client:
            with pytest.raises(Blocked, match="HTTP 401"):
                await client.ping()
    assert [request.login for request in storage.requests] == [None]


async def test_an_identity_token_in_a_secret_is_exchanged():
    with hosted.Acr() as registry:
        config = {"auths": {registry.host: {"identitytoken": (token := registry.new_refresh_token())}}}
        login = login_from_secret({".dockerconfigjson": json.dumps(config).encode()}, registry.host)
        async with client_for(registry, login) as client:
            await client.push("a/b", packed("0.0.1"))
    assert registry.tags("a/b") == ["0.0.1"] and token not in repr(login)


async def test_a_path_that_is_too_deep_is_named():
    with hosted.Quay() as registry:
        async with client_for(registry) as client:
            with pytest.raises(Blocked, match=r"for org/a/b \(HTTP 400 NAME_INVALID\).*too many or too few parts"):
                await client.tags("org/a/b")
    async with RegistryClient(Access("docker.io")) as client:  # refused before any connection
        with pytest.raises(Blocked, match="Docker Hub takes only paths of two parts, ACCOUNT/NAME, and org/a/b has"):
            await client.tags("org/a/b")


async def test_a_repository_that_a_push_does_not_create_is_named():
    with hosted.Ecr() as registry:
        async with client_for(registry, Login("AWS", registry.new_password())) as client:
            with pytest.raises(Blocked, match=r"push to a/b .* the repository does not exist"):
                await client.push("a/b", packed("0.0.1"))


@pytest.fixture
def clock(monkeypatch):
    """The seconds that have passed, which only waiting adds to."""
    passed = [0.0]

    async def sleep(seconds):
        passed[0] += seconds

    monkeypatch.setattr(connection, "sleep", sleep)
    monkeypatch.setattr(connection, "monotonic", lambda: passed[0])
    return passed


async def test_a_short_pause_is_waited_out(clock):
    with hosted.Registry() as registry:
        registry.interruptions += [hosted.error(429, "TOOMANYREQUESTS", Retry_After="2")] * 2
        async with client_for(registry) as client:
            assert await client.tags("a/b") == []
    assert (clock, len(registry.requests)) == ([4], 3)


async def test_during_a_long_pause_nothing_is_sent_and_nothing_waits(clock):
    with hosted.Registry() as registry:
        registry.interruptions.append(hosted.error(429, "TOOMANYREQUESTS", Retry_After="90"))
        async with client_for(registry) as client:
            for now, repository in ((0, "a/b"), (84, "a/other")):
                clock[0] = now
                with pytest.raises(Blocked, match=r"is throttling requests \(HTTP 429\)"):
                    await client.tags(repository)
                assert (clock, len(registry.requests)) == ([now], 1)
            clock[0] = 90
            await client.push("a/b", packed("0.0.1"))
    assert registry.tags("a/b") == ["0.0.1"]


async def test_a_registry_that_never_stops_throttling_is_given_up_on(clock):
    with hosted.Registry() as registry:
        registry.interruptions += [hosted.error(429, "TOOMANYREQUESTS", Retry_After="0")] * 100
        async with client_for(registry) as client:
            with pytest.raises(Blocked, match="throttling"):
                await client.ping()
    assert (clock, len(registry.requests)) == ([5], 6)


@pytest.mark.parametrize(
    ("status", "headers", "attempt", "seconds"),
    [
        (429, {"Retry-After": "7"}, 3, 7),
        (503, {"Retry-After": "7"}, 0, 7),
        (429, {"Retry-After": "Thu, 01 Jan 1970 00:02:00 GMT"}, 0, 20),
        (429, {"Retry-After": "Fri, 01 Jan 2027 00:00:30 GMT", "Date": "Fri, 01 Jan 2027 00:00:00 GMT"}, 0, 30),
        (429, {"Retry-After": "9" * 400}, 0, 3600),
        (429, {"Retry-After": "soon"}, 0, 1),
        (429, {}, 2, 4),
        (503, {}, 0, None),
        (200, {"Retry-After": "7"}, 0, None),
    ],
)
def test_how_long_an_answer_asks_us_to_pause(status, headers, attempt, seconds):
    assert connection.pause_after(status, headers, attempt, now=100) == seconds
