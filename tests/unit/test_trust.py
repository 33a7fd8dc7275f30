import ssl
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from legation import pki
from legation.agent import overrides
from legation.agent.gateway import GatewayClient, UnreachableError
from legation.agent.updates import Updates
from legation.api import keys, times
from legation.errors import Blocked, Failure
from legation.hosts.upgrades import is_downgrade
from legation.hub.context import Hub
from legation.hub.heartbeats import Heartbeat
from legation.hub.host_records import HostRecord
from legation.kube import secrets
from legation.protocol import messages, sealing
from legation.protocol.settings import Settings, Trust, Update
from legation.protocol.signing import PrivateKeys
from legation.trust import hosts, rotation
from legation.trust.installation_secret import InstallationSecret, completed
from legation.trust.settings import GatewaySettings

NOW, LIFETIME = datetime(2030, 1, 1, tzinfo=UTC), timedelta(days=100)


def step(data, days, annotations=(), acknowledged=True):
    now = NOW + timedelta(days=days)
    return rotation.step(data, dict(annotations), acknowledged=acknowledged, lifetime=LIFETIME, now=now)


@pytest.fixture
def data():
    made = rotation.new_authority(LIFETIME, NOW)
    return {"ca.crt": made.certificate, "ca.key": made.key}


def test_a_ca_rotates_by_itself_ahead_of_its_end_and_only_as_agents_acknowledge(data):
    assert step(data, 79) is None
    old, trusted = data["ca.crt"], []
    for phase in ("Distributing", "Switching", "Retiring", "Stable"):
        assert phase == "Distributing" or step(data, 99, acknowledged=False) is None
        data = step(data, 81).data
        assert rotation.state_of(data).phase == phase and data["ca.crt"] in rotation.bundle_of(data)
        trusted.append((old in rotation.bundle_of(data), old == data["ca.crt"]))
    assert trusted == [(True, True), (True, False), (False, False), (False, False)]
    assert step(data, 81) is None and data.keys() == {"ca.crt", "ca.key", "rotation.v1.json"}


def test_an_agent_that_never_acknowledges_cannot_run_the_serving_ca_out(data):
    for days, phase in (
        (81, "Distributing"),
        (99.999, "Switching"),
        (162, "Retiring"),
        (162, "Stable"),
        (162, "Distributing"),
    ):
        data = step(data, days, acknowledged=False).data
        assert rotation.state_of(data).phase == phase
        assert pki.pair_in(data, "ca").parsed.not_valid_after_utc > NOW + timedelta(days=days)


def test_an_abandoned_rotation_of_a_ca_that_is_due_begins_again_a_day_later(data):
    asked = {keys.ROTATE_CA: "1"}
    begun = step(data, 90, asked).data
    asked |= {keys.ABANDON: "1"}
    abandoned = step(begun, 90, asked, acknowledged=False).data
    assert (rotation.bundle_of(abandoned), step(abandoned, 90.9, asked)) == (data["ca.crt"], None)
    assert step(abandoned, 91, asked).reason == "Distributing"


def test_an_agent_whose_trust_has_expired_needs_a_recreate_and_holds_nothing_up():
    report = messages.Report(boot="1", trusted_until=NOW)
    beat, record = Heartbeat("a", "u", "1", "e", NOW, report, {}), HostRecord(host=("a", "b"), host_uid="u")
    early, late = (hosts.lag_of(record, beat, Trust(), set(), NOW + timedelta(days=days)) for days in (-1, 0))
    assert [(lag.needs_recreate, lag.awaited) for lag in (early, late)] == [(False, True), (True, False)]


@pytest.mark.parametrize(
    ("older", "newer"), [*pairwise(["0.9.0", "0.10.0-2", "0.10.0-rc.2", "0.10.0-rc.10", "0.10.0"])]
)
def test_versions_are_ordered_as_semantic_ones(older, newer):
    assert (is_downgrade(newer, older), is_downgrade(older, newer), is_downgrade("dev", older)) == (True, False, False)


async def test_settings_that_do_not_reach_the_hub_are_refused_and_an_outage_is_not_held_against_them(tmp_path):
    now, key = times.now(), PrivateKeys.generate()
    right, wrong = (pki.new_authority(name, now=now, lifetime=LIFETIME) for name in ("right", "wrong"))
    tls, app = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), web.Application()
    pki.issue(right, "hub", hosts=["127.0.0.1"], now=now, lifetime=LIFETIME).load_into(tls)

    async def answer(_):
        return web.json_response({})

    app.add_routes([web.post("/{path:.*}", answer)])
    await (hub := Server(app)).start_server(ssl=tls)
    first = Trust(ca_bundle=right.certificate.decode())
    settings = Settings(gateway_url=f"https://127.0.0.1:{hub.port}", agent_id="0" * 24, trust=first)
    for folder in ("config", "state"):
        (tmp_path / folder).mkdir()
    (tmp_path / "config/settings.json").write_text(settings.model_dump_json())
    async with GatewayClient(settings) as gateway:
        updates = Updates(tmp_path, gateway)

        async def offer(*authorities):
            update = Update(trust=Trust(ca_bundle="".join(each.certificate.decode() for each in authorities)))
            sealed = sealing.seal(update.model_dump_json().encode(), key.public.sealing, ["settings", "0" * 24])
            await updates.apply(sealed, key.sealing, lambda tls: gateway.call("poll", key.public, key, tls))
            return update.trust

        refused = await offer(wrong)
        assert (updates.report()["refused"].digest, updates.report()["settings_digest"]) == (
            refused.digest,
            first.digest,
        )
        assert overrides.in_force(tmp_path).trust == first and await gateway.call("poll", key.public, key)
        both = await offer(wrong, right)
        assert overrides.in_force(tmp_path).trust == both
        await hub.close()
        with pytest.raises(UnreachableError):
            await offer(right)
        assert (updates.report()["refused"].digest, overrides.in_force(tmp_path).trust) == (refused.digest, both)
    (tmp_path / "config/settings.json").write_text(settings.model_copy(update={"trust": refused}).model_dump_json())
    assert overrides.in_force(tmp_path).trust == refused  # enrolled again


def watching(tls_secret=""):
    """An Identity, and a way to give the Secret that it serves from a new CA."""
    hub, gateway = Hub(None, "solar", "system", times.now), GatewaySettings("https://127.0.0.1", tls_secret)
    identity = InstallationSecret(hub, gateway)

    def renew(version):
        data = completed({}, gateway, NOW)
        named = {"namespace": "system", "name": tls_secret or "solar-installation"}
        metadata = {**named, "uid": "u", "resourceVersion": version}
        hub.cache.informers[-1].update({"metadata": metadata, "data": secrets.encode(data)})
        return data["ca.crt"]

    return identity, renew


@pytest.mark.parametrize("tls_secret", ["", "mine"], ids=["our CA", "the user's"])
def test_the_gateways_secret_is_parsed_once_for_each_change(tls_secret):
    identity, renew = watching(tls_secret)
    with pytest.raises(Blocked, match="no matching"):
        _ = identity.ca_bundle
    for version in ("1", "2"):
        assert renew(version) == identity.ca_bundle == pki.pem(identity.signers)
        assert identity.ca_bundle is identity.ca_bundle and identity.signers is identity.signers


async def test_an_installations_secret_without_our_label_is_neither_pinned_nor_rotated():
    identity, renew = watching()
    renew("1")
    for write in (identity.pin("https://127.0.0.1"), identity.replace(identity.data)):
        with pytest.raises(Failure, match="lacks the label"):
            await write
