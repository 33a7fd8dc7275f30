"""An Ansible project as a team keeps it, and what ansible-playbook itself makes of it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

VAULTS = {"dev": "dev pass-phrase", "prod": "prod-{{ passphrase }}"}
COUNTS = ("ok", "changed", "unreachable", "failed", "skipped", "rescued", "ignored")


def encrypted(text, vault_id):
    done = subprocess.run(
        [sys.executable, "-c", _ENCRYPT, vault_id, VAULTS[vault_id]],
        input=text,
        capture_output=True,
        text=True,
        check=True,
    )
    return done.stdout


_ENCRYPT = """
import sys
from ansible.parsing.vault import VaultLib, VaultSecret
print(VaultLib().encrypt(sys.stdin.read(), VaultSecret(sys.argv[2].encode()), sys.argv[1]).decode(), end="")
"""


def shop(web, db, everywhere=""):
    """Three web servers at the address `web`, and a database at `db`. The variable `root` is where it writes."""
    token = "".join(f"  {line}\n" for line in encrypted("dev-token", "dev").splitlines())
    site = [
        {"hosts": "web", "serial": 2, "roles": [{"role": "app", "tags": ["patch"]}]},
        {
            "hosts": "production",
            "gather_facts": False,
            "tasks": [
                {"assert": {"that": ["db_password == 'prod-password'", "token == 'dev-token'"]}, "tags": ["patch"]},
                {"debug": {"msg": "{{ tier | shout }}"}, "when": "'db' in group_names", "tags": ["patch"]},
                {"fail": {"msg": "rebooted"}, "tags": ["patch", "reboot"]},
                {"fail": {"msg": "untagged"}},
            ],
        },
    ]
    app = [
        {"file": {"path": "{{ root }}/{{ inventory_hostname }}", "state": "directory"}},
        {"template": {"src": "app.j2", "dest": "{{ root }}/{{ inventory_hostname }}/app.conf"}, "notify": "reload"},
        {"command": "false", "ignore_errors": True, "when": "canary | default(false)"},
    ]
    return {
        "ansible.cfg": (
            "[defaults]\ninventory = inventories/staging\nroles_path = shared/roles\nfilter_plugins = shared/filters\n"
            "gathering = explicit\nvault_identity_list = dev@.dev-pass, prod@.prod-pass\n"
            "interpreter_python = auto_silent\n[ssh_connection]\nssh_args = '-C -o ServerAliveCountMax=5'\n"
        ),
        "site.yml": yaml.safe_dump(site),
        "inventories/staging": "nowhere ansible_host=192.0.2.1\n",
        "inventories/production/10-web": (
            f"[web_eu]\nweb-[01:03]\n[web_us]\nweb-04 ansible_host=192.0.2.4\n[web_eu:vars]\nansible_host={web}\n"
            f"[web:children]\nweb_eu\nweb_us\n[eu:children]\nweb_eu\n[all:vars]\n{everywhere}\n"
        ),
        "inventories/production/20-db.yml": yaml.safe_dump(
            {"production": {"children": {"web": None, "eu": {"children": {"db": {"hosts": {"db-01": None}}}}}}}
        ),
        "inventories/production/group_vars/all/main.yml": f"tier: any\ntoken: !vault |\n{token}",
        "inventories/production/group_vars/production/vault.yml": encrypted("db_password: prod-password\n", "prod"),
        "inventories/production/group_vars/db.yml": "tier: data\n",
        "inventories/production/host_vars/web-02.yml": "canary: true\n",
        "host_vars/db-01.yml": f"address: {db}\nansible_host: '{{{{ address }}}}'\n",
        "shared/roles/app/tasks/main.yml": yaml.safe_dump(app),
        "shared/roles/app/handlers/main.yml": "- {name: reload, command: 'true'}\n",
        "shared/roles/app/templates/app.j2": "name={{ inventory_hostname }} tier={{ tier }}\n",
        "shared/filters/shout.py": "class FilterModule:\n    def filters(self):\n        return {'shout': str.upper}\n",
    }


FLAGS = ["-i", "inventories/production", "-l", "eu:!web-03", "-t", "patch", "--skip-tags", "reboot", "--diff"]


def checkout(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


def ansible_playbook(folder, *arguments, prefix=(), python=sys.executable):
    """The counts of its own PLAY RECAP, by host. The vault's passwords lie in the checkout, as a developer has them."""
    for vault_id, password in VAULTS.items():
        (folder / f".{vault_id}-pass").write_text(password)
    command = [*prefix, Path(python).with_name("ansible-playbook"), *arguments]
    env = os.environ | {"HOME": str(folder.parent), "LC_ALL": "C.UTF-8", "PATH": f"{Path(python).parent}:{os.defpath}"}
    done = subprocess.run(
        command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    rows = re.findall(r"(?m)^(\S+)\s+: (ok=.*)$", done.stdout)
    assert rows, done.stdout + done.stderr
    return {host: {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", row)} for host, row in rows}


def counts(recap):
    """A run's recap, in that form."""
    return {entry["host"]: {name: entry.get(name, 0) for name in COUNTS} for entry in recap}
