"""The user-data against shellcheck and cloud-init, and the boot script's logins against loopback servers."""

import base64
import json
import os
import re
import shutil
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from legation import pki
from legation.agent import overrides
from legation.api import times
from legation.api.hostclass import Account
from legation.api.signer import Signer
from legation.errors import Blocked
from legation.hosts import nodes, userdata
from legation.hub.attestation import ServerInfo
from legation.protocol.policy import Policy, UpgradesPolicy
from legation.protocol.settings import Settings, Trust, Update
from tests.rig.guard import needs
from tests.rig.registries import serving
from tests.rig.world import run

BOOT = "/var/lib/legation/boot"
GROUP = "/subscriptions/s/resourceGroups/g/providers"
ACCOUNTS = {
    "aws": {"region": "r", "subnetID": "subnet-0", "securityGroupIDs": ["sg-0"], "instanceProfile": "p"},
    "azure": {
        "subscriptionID": "0" * 36,
        "resourceGroup": "g",
        "location": "l",
        "subnetID": f"{GROUP}/Microsoft.Network/virtualNetworks/v/subnets/s",
        "identityID": f"{GROUP}/Microsoft.ManagedIdentity/userAssignedIdentities/i",
    },
    "gcp": {"project": "p", "zone": "a-b-c", "subnetwork": "s", "serviceAccount": "a@b"},
}
REGISTRIES = {"aws": "1234.dkr.ecr.eu-west-1.amazonaws.com", "azure": "corp.azurecr.io", "gcp": "europe-docker.pkg.dev"}
CA = pki.new_authority("ca", now=times.now(), lifetime=timedelta(days=1)).certificate.decode()


def document(cloud, image="example.com/legation", certificates=CA, upgrades=None, **section):
    settings = Settings(
        gateway_url="https://gateway.example.com",
        agent_id="0" * 24,
        trust=Trust(ca_bundle=CA, trusted_certs=certificates),
        runner_image=image,
    )
    contact = ServerInfo("example.org", ("spire.example.com", 443), CA * 3)
    spire = userdata.Spire(image, nodes.agent_config(contact, "join_token", None), contact.bundle, "token")
    ranges = [f"10.{number}.0.0/16" for number in range(64)]
    policy = Policy.standard(ranges, upgrades=upgrades)
    return userdata.render(
        Account.model_validate({cloud: ACCOUNTS[cloud] | section}), settings, policy, [image], "lgc_code", spire
    )


@pytest.mark.parametrize("cloud", ACCOUNTS)
def test_it_passes_shellcheck_and_cloud_inits_schema(cloud, tmp_path):
    needs(shutil.which("shellcheck") and shutil.which("cloud-init"), "shellcheck and cloud-init")
    text = document(cloud)
    (tmp_path / "user-data").write_text(text)
    (tmp_path / "broken").write_text(text.replace('"gz+b64"', '"zip"'))
    assert run("cloud-init", "schema", "--config-file", tmp_path / "user-data").returncode == 0
    assert run("cloud-init", "schema", "--config-file", tmp_path / "broken", check=False).returncode != 0
    for script in ("boot.sh", "spire.sh"):
        run("shellcheck", "-", stdin=userdata.files_in(text)[f"{BOOT}/{script}"][0].decode())
    assert ("docker.io" in yaml.safe_load(text).get("packages", ())) == (cloud != "aws")
    assert json.loads(userdata.files_in(text)["/etc/docker/daemon.json"][0]).get("mtu") == (
        1460 if cloud == "gcp" else None
    )


def test_text_from_a_spec_is_only_ever_a_files_content():
    hostile = "x'\"$(reboot)`id`\n- runcmd: [reboot]"
    plain, tampered = (yaml.safe_load(document("aws", image)) for image in ("x", hostile))
    assert "reboot" not in json.dumps(tampered)
    changed = {a["path"] for a, b in zip(plain.pop("write_files"), tampered.pop("write_files"), strict=True) if a != b}
    assert (
        changed == {f"{BOOT}/images", f"{BOOT}/spire", "/var/lib/legation/config/settings.json"} and plain == tampered
    )


def test_user_data_past_the_clouds_limit_is_refused():
    many = "".join(
        pki.new_authority("ca", now=times.now(), lifetime=timedelta(days=1)).certificate.decode() for _ in range(40)
    )
    with pytest.raises(Blocked, match="this cloud takes 16384"):
        document("aws", certificates=many)


def booter(root, text):
    """Returns what runs the boot script with a Docker that has no containers, and gives the calls that it had."""
    needs(os.geteuid() == 0, "root, for the boot script")
    for path, (content, _) in userdata.files_in(text).items():
        (file := root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    for unwanted in ("boot/spire", "config/code"):
        (root / "var/lib/legation" / unwanted).unlink()
    assert (root / BOOT[1:] / "logins").read_text() == ""  # so nothing calls a metadata service
    (root / "docker").write_text('#!/bin/sh\necho "$*" >>"$LEGATION_ROOT/calls"\n[ "$1" != container ]\n')
    (root / "sleep").write_text("#!/bin/sh\n")
    for program in ("docker", "sleep"):
        (root / program).chmod(0o755)
    env = {"PATH": f"{root}:{os.environ['PATH']}", "LEGATION_ROOT": str(root), "LEGATION_DOCKER_SOCKET": str(root)}

    def boot(*task):
        (root / "calls").write_text("")
        run("bash", root / BOOT[1:] / "boot.sh", *task, env=env)
        return (root / "calls").read_text()

    return boot


@pytest.mark.parametrize("first", ["", f'# The "Corp" root, in C:\\new\r\n{CA}'])
def test_docker_has_a_link_exactly_while_there_are_certificates_to_trust(tmp_path, first):
    boot, home = booter(tmp_path, document("aws", certificates=first)), tmp_path / "var/lib/legation"
    link = tmp_path / "etc/docker/certs.d/example.com/legation.crt"

    def trusted():
        return link.read_bytes().decode() if link.is_symlink() else None

    assert "legation-updater" not in boot()
    assert (trusted(), (home / "state/trusted.crt").exists()) == (first or None, bool(first))
    for later in (CA, "", CA):
        overrides.save(home, Update(trust=Trust(trusted_certs=later)))
        assert (boot("certificates"), trusted()) == ("", later or None)
        boot()
        assert trusted() == (later or None)
    (home / "state/trusted.crt").write_text("")  # as an agent of the first release does
    boot("certificates")
    assert trusted() is None


def test_the_agent_fills_the_empty_file_to_which_a_host_of_the_first_release_links(tmp_path):
    (file := tmp_path / "state/trusted.crt").parent.mkdir()
    overrides.fill_empty_certificates(tmp_path)
    assert not file.exists()
    file.touch()
    overrides.fill_empty_certificates(tmp_path)
    assert len(pki.certificates_in(file.read_bytes())) == 1 and "PRIVATE" not in file.read_text()
    file.write_text(CA)
    overrides.fill_empty_certificates(tmp_path)
    assert file.read_text() == CA


@pytest.mark.parametrize(
    ("ranges", "address"),
    [
        (["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "2001:db8::/32"], "192.0.2.1/24"),
        (["192.0.0.0/8"], "198.51.100.1/24"),
        (["0.0.0.0/0"], "192.0.2.1/24"),
    ],
)
def test_dockers_bridge_avoids_the_hosts_ranges(ranges, address):
    assert userdata.bridge_address(Policy.standard(ranges)) == address


@pytest.mark.parametrize("asked", [None, False, True])
def test_the_ssm_agent_is_off_unless_the_class_asks_for_it(asked):
    commands = yaml.safe_load(document("aws", ssmAgent=asked))["runcmd"]
    assert [command[1] for command in commands if "amazon-ssm-agent.service" in command] == ["disable", "mask"] * (
        not asked
    )


def test_a_boot_neither_disturbs_an_upgrade_nor_undoes_it(tmp_path):
    upgrades = UpgradesPolicy(repository="example.org/new", signer=Signer(identity="a", issuer="https://example.org"))
    boot, folder = booter(tmp_path, document("aws", upgrades=upgrades)), tmp_path / "var/lib/legation/updater"
    assert re.search(r"create --name legation-updater .*docker\.sock.*/state:ro", boot())
    assert (tmp_path / "etc/docker/certs.d/example.org/legation.crt").exists()
    (folder / "swap.v1.json").touch()
    assert "start legation-updater" in (calls := boot()) and "legation-agent" not in calls
    (folder / "swap.v1.json").unlink()
    (folder / "installed").write_text("a1 example.org/new@1 runner@2\n")
    assert re.search("LEGATION_UPGRADE=a1 --env LEGATION_RUNNER_IMAGE=runner@2 .* example.org/new@1 agent host", boot())


def test_a_vm_shows_its_join_token_to_the_gateway_before_it_tries_to_join(tmp_path):
    text = document("aws")
    boot, home = booter(tmp_path, text), tmp_path / "var/lib/legation"
    (home / "boot/spire").write_bytes(userdata.files_in(text)[f"{BOOT}/spire"][0])
    (tmp_path / "curl").write_text('#!/bin/sh\necho "curl $* $(cat)" >>"$LEGATION_ROOT/calls"\nexit 22\n')
    (tmp_path / "curl").chmod(0o755)
    shown = f"--url https://gateway.example.com/v1/hosts/{'0' * 24}/registry Authorization: Bearer token\n"
    assert shown in boot().partition("legation-spire-join")[0]
    assert "curl" not in boot()


class Cloud(BaseHTTPRequestHandler):
    """The three metadata services and two token exchanges. Each answers only a request in its documented form."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        path, header = self.path.partition("?")[0], self.headers.get
        session = header("X-aws-ec2-metadata-token") == "session"
        signed = header("Authorization", "").startswith(
            "AWS4-HMAC-SHA256 Credential=KEY/"
        ) and "/eu-west-1/ecr/" in header("Authorization")
        valid, answer = {
            "/latest/api/token": (self.command == "PUT", "session"),
            "/latest/meta-data/iam/security-credentials/": (session, "role"),
            "/latest/meta-data/iam/security-credentials/role": (
                session,
                {"AccessKeyId": "KEY", "SecretAccessKey": "s/k", "Token": "t+/="},
            ),
            "/": (
                signed and header("x-amz-security-token") == "t+/=",
                {"authorizationData": [{"authorizationToken": base64.b64encode(b"AWS:pass:word").decode()}]},
            ),
            "/metadata/identity/oauth2/token": (
                header("Metadata") == "true" and "msi_res_id=%2Fsub" in self.path,
                {"access_token": "entra"},
            ),
            "/oauth2/exchange": (
                body == "grant_type=access_token&service=corp.azurecr.io&access_token=entra",
                {"refresh_token": "pass:word"},
            ),
            "/computeMetadata/v1/instance/service-accounts/default/token": (
                header("Metadata-Flavor") == "Google",
                {"access_token": "pass:word"},
            ),
        }[path]
        self.send_response(200 if valid else 403)
        self.end_headers()
        self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer, indent=2)).encode())

    do_PUT = do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("cloud", "user"), [("aws", "AWS"), ("azure", "00000000-0000-0000-0000-000000000000"), ("gcp", "oauth2accesstoken")]
)
def test_the_vms_own_identity_logs_in_to_its_clouds_registry_and_renews_that(cloud, user, tmp_path):
    needs(shutil.which("curl"), "curl")
    files = {
        path: content.decode()
        for path, (content, _) in userdata.files_in(document(cloud, f"{REGISTRIES[cloud]}/legation")).items()
    }
    assert userdata.files_in(document(cloud))[f"{BOOT}/logins"][0] == b""
    timer = "legation@logins.timer"
    assert timer in files["/etc/systemd/system/legation-boot.service"] and timer not in document(cloud)
    assert "169.254" not in files[f"{BOOT}/boot.sh"]
    boot, home = booter(tmp_path, document(cloud)), tmp_path / "var/lib/legation"
    (tmp_path / "docker").write_text(
        '#!/bin/sh\n[ "$1" != login ] || echo "$* $(cat)" >>"$DOCKER_CONFIG/config.json"\n[ "$1" != container ]\n'
    )
    login = f"login --username {user} --password-stdin {REGISTRIES[cloud]} pass:word\n"
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Cloud)) as port:
        local = re.sub(r"https?://[^/\s]+", f"http://127.0.0.1:{port}", files[f"{BOOT}/logins"])
        assert "169.254" not in local
        (home / "boot/logins").write_text(local)
        boot()
        assert (home / "logins/config.json").read_text() == login
        (home / "boot/logins").write_text(f"gateway https://127.0.0.1:1/the-code-is-spent\n{local}")
        boot("logins")
        assert (home / "logins/config.json").read_text() == login * 2
