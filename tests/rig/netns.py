"""Network namespaces, and a machine with a real sshd in one. None has a way off this machine."""

import contextlib
import secrets
import shutil
from dataclasses import dataclass

from legation.sandbox.processes import Processes
from tests.rig import containers
from tests.rig.guard import needs
from tests.rig.world import run

_BOOT = """
useradd --create-home ops && chpasswd </keys/password
echo 'ops ALL=(ALL) ALL' >/etc/sudoers.d/ops
install -D --owner=ops /keys/user.pub ~ops/.ssh/authorized_keys
mkdir -p /run/sshd
exec /usr/sbin/sshd -D -e -h /keys/host -p 22 -p 2222 -o UsePAM=no
"""


@dataclass(frozen=True)
class Namespace:
    name: str | None
    """None for the one that the tests run in."""

    @property
    def prefix(self):
        return ["nsenter", f"--net=/run/netns/{self.name}"] if self.name else []

    def ip(self, *commands):
        run(*self.prefix, "ip", "-batch", "-", stdin="".join(f"{command}\n" for command in commands))

    def greeting(self, address, port):
        """What answers there, if anything does."""
        script = 'head --lines=1 <"/dev/tcp/$0/$1"'
        return run(*self.prefix, "timeout", "10", "bash", "-c", script, address, str(port), check=False).stdout


@contextlib.contextmanager
def namespace():
    needs(shutil.which("ip") and shutil.which("nsenter"), "iproute2 and nsenter")
    made = Namespace(f"lg{secrets.token_hex(4)}")
    run("ip", "netns", "add", made.name)
    try:
        made.ip("link set lo up")
        yield made
    finally:
        run("ip", "netns", "delete", made.name)


@dataclass(frozen=True)
class SshHost:
    """It listens on every one of its addresses, on both of its ports. `user` may use sudo, with the password."""

    address: str
    other_address: str
    address6: str
    private_key: str
    password: str
    known_hosts: str
    network: Namespace
    user: str = "ops"
    port: int = 22
    other_port: int = 2222


@contextlib.contextmanager
def sshd(tool, image, folder, beside=None):
    """A container of `image`, the base image, cabled to the Namespace `beside`, or else to this machine's own."""
    needs(tool[0] == "podman" and shutil.which("ssh-keygen"), "Podman and ssh-keygen")
    beside, processes = beside or Namespace(None), Processes(folder)
    (keys := folder / "keys").mkdir()
    for name in ("host", "user"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", keys / name)
    four, six = f"198.18.{secrets.randbelow(256)}", f"2001:db8:{secrets.randbelow(9999) + 1}:"  # reserved for tests
    with namespace() as own:
        host = SshHost(
            address=f"{four}.2",
            other_address=f"{four}.3",
            address6=f"{six}:2",
            private_key=(keys / "user").read_text(),
            password=f"{{{{ {secrets.token_hex(8)}\"'$",
            known_hosts=f"{four}.2 {(keys / 'host.pub').read_text()}",
            network=own,
        )
        (keys / "password").write_text(f"{host.user}:{host.password}\n")
        beside.ip(
            f"link add name {own.name} type veth peer name eth0 netns {own.name}",
            f"address add {four}.1/24 dev {own.name}",
            f"address add {six}:1/64 dev {own.name} nodad",
            f"link set {own.name} up",
        )
        own.ip(
            f"address add {host.address}/24 dev eth0",
            f"address add {host.other_address}/24 dev eth0",
            f"address add {host.address6}/64 dev eth0 nodad",
            "link set eth0 up",
        )
        flags = [f"--name={own.name}", f"--network=ns:/run/netns/{own.name}", f"--volume={keys}:/keys:ro"]
        flags += ["--hostname=target", "--add-host=target:127.0.0.1", "--cap-add=AUDIT_WRITE", *containers.LIMITS]
        processes.start("sshd", [*tool, "run", "--rm", *flags, image, "sh", "-ec", _BOOT])
        try:
            processes.wait_until("sshd", lambda: beside.greeting(host.address, host.port))
            yield host
        finally:
            run(*tool, "rm", "--force", "--time=0", own.name, check=False)
            processes.stop("sshd")
