"""Upgrades of attested `local` hosts, with real signatures. The swap of containers is in the container lane."""

from tests.integration.test_trust import Trust
from tests.rig import signing
from tests.rig.api import eventually
from tests.rig.hosts import Host
from tests.rig.runs import Run, ansible, playbook

UPGRADED = "Upgraded"


def test_hosts_are_upgraded_in_turn_after_their_runs_in_mid_rotation_and_not_past_a_failure(
    hub, world, tripwire, tmp_path
):
    signing.install(tripwire)
    pair, trust = signing.key_pair(tmp_path), Trust(hub, world)

    def release(number, *, signed=True):
        image = signing.push_image(f"{hub.registry}/{world.namespace}/agent:{number}")
        (signing.sign if signed else signing.attest)(image, pair)
        images = {"agent": image, "runner": image}
        spec = {"version": f"0.{number}.0-test", "images": images, "signer": pair.signer.wire()}
        return hub.api.create("AgentRelease", f"{world.namespace}-{number}", spec=spec)["metadata"]["name"]

    def upgrade(to, *arguments):
        return world.legation("host", "upgrade", *arguments, f"--to={to}", "-n", world.namespace, check=False)

    first, second, forged = release(1), release(2), release(3, signed=False)
    with hub.configured("--set=hosts.upgrades.batchSize=1"):
        hosts = [Host(hub, world, name, className="local", agentReleaseRef={"name": first}) for name in "ab"]
        rack = Host(hub, world, "rack", agentReleaseRef={"name": second})
        rack.enrol().online()
        assert "needs SPIRE" in rack.reason("NeedsRecreate", UPGRADED)
        machines = [host.phase("Online", 90)["instanceID"] for host in hosts]
        before = [host.process() for host in hosts]
        trust.ask("rotate-ca")
        trust.waits("Distributing", "rack")

        held = playbook({"wait_for": {"path": str(tmp_path / "go")}})
        run = Run(world, agentHostRef={"name": "a"}, **ansible("127.0.0.1", playbook=held))
        run.reason("Running")
        for host, reason in zip(hosts, ("Upgrading", "Queued"), strict=True):
            host.edit(agentReleaseRef={"name": second})
            host.reason(reason, UPGRADED)
        later = Run(world, "later", agentHostRef={"name": "a"}, **ansible("127.0.0.1"))
        later.reason("Queued")
        assert [host.process() for host in hosts] == before
        (tmp_path / "go").touch()
        run.succeeds()
        eventually(lambda: [host.status["release"] for host in hosts] == [second, second], 120)
        later.succeeds()
        after = [host.process() for host in hosts]
        assert [host.status["instanceID"] for host in hosts] == machines and not set(after) & set(before)
        rack.delete()
        assert trust.waits("Stable")["agents"]["current"] == 2

        failed = upgrade(forged, "a", "b")
        reasons = sorted(world.api.condition("AgentHost", name, UPGRADED)["reason"] for name in "ab")
        assert (failed.returncode, reasons, "only an attestation" in failed.stderr) == (
            1,
            ["UpgradeFailed", "UpgradeHalted"],
            True,
        )
        assert "earlier agent runs on" not in failed.stderr  # the hub has refused it, and no updater was asked
        assert upgrade(forged, "a", "b").returncode == 1  # a second failure ends too, and is not tried for ever
        assert [host.process() for host in hosts] == after

        refused = upgrade(first, "a")
        assert (refused.returncode, "which is newer" in refused.stderr) == (1, True)
        assert upgrade(first, "a", "--allow-downgrade").returncode == 0
        assert hosts[0].status["release"] == first
        world.kubectl("delete", "agenthosts", "--all")
