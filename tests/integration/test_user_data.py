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
from legation.api import times
from legation.api.hostclass import Account
from legation.api.signer import Signer
from legation.errors import Blocked
from legation.hosts import nodes, userdata
from legation.hub.attestation import ServerInfo
from legation.protocol.policy import Policy, UpgradesPolicy
from legation.protocol.settings import Settings, Trust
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


def document(cloud, image="example.com/legation", certificates=CA, upgrades=None):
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
        Account.model_validate({cloud: ACCOUNTS[cloud]}), settings, policy, [image], "lgc_code", spire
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
    assert ("docker.io" in yaml.safe_load(text).get("packages", ())) == (cloud == "azure")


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
    (root / "docker").chmod(0o755)
    env = {"PATH": f"{root}:{os.environ['PATH']}", "LEGATION_ROOT": str(root), "LEGATION_DOCKER_SOCKET": str(root)}

    def boot():
        (root / "calls").write_text("")
        run("bash", root / BOOT[1:] / "boot.sh", env=env)
        return (root / "calls").read_text()

    return boot


@pytest.mark.parametrize("certificates", ["", f'# The "Corp" root, in C:\\new\r\n{CA}'])
def test_docker_trusts_the_first_certificates_until_the_agent_has_others(tmp_path, certificates):
    boot = booter(tmp_path, document("aws", certificates=certificates))
    assert "legation-updater" not in boot()
    link = tmp_path / "etc/docker/certs.d/example.com/legation.crt"
    assert link.read_bytes() == certificates.encode()
    (tmp_path / "var/lib/legation/state/trusted.crt").write_text("later")
    shutil.rmtree(tmp_path / "etc/docker")  # as Container-Optimized OS does
    boot()
    assert link.read_text() == "later"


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
def test_the_vms_own_identity_logs_in_to_its_clouds_registry(cloud, user, tmp_path):
    needs(shutil.which("curl"), "curl")
    files = {
        path: content.decode()
        for path, (content, _) in userdata.files_in(document(cloud, f"{REGISTRIES[cloud]}/legation")).items()
    }
    assert userdata.files_in(document(cloud))[f"{BOOT}/logins"][0] == b""
    functions = files[f"{BOOT}/boot.sh"].partition("\ninstall -d -m 700")[0]
    recorder = 'docker() { echo "$* $(cat)" >>"$LEGATION_ROOT/calls"; }'
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Cloud)) as port:
        local = re.sub(r"https?://[^/\s]+", f"http://127.0.0.1:{port}", files[f"{BOOT}/logins"])
        assert "169.254" not in local + functions
        (boot := tmp_path / BOOT.lstrip("/")).mkdir(parents=True)
        (boot / "logins").write_text(local)
        run(
            "bash",
            "-c",
            f"{functions}\n{recorder}\nlog_in_everywhere",
            env=os.environ | {"LEGATION_ROOT": str(tmp_path)},
        )
    assert (
        tmp_path / "calls"
    ).read_text() == f"login --username {user} --password-stdin {REGISTRIES[cloud]} pass:word\n"
