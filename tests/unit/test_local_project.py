"""Which local files the CLI sends with a playbook."""

import io
import tarfile
from pathlib import Path

import pytest

from legation.cli import project
from legation.errors import Failure
from tests.rig.project import checkout
from tests.rig.world import run

PLAY = {"site.yml": "- hosts: all\n", "hosts": "web\n"}
KEY = f"-----BEGIN PRIVATE KEY-----\n{'MIIE' * 16}\n"


@pytest.fixture
def here(tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    return folder


@pytest.mark.parametrize(
    ("files", "playbook", "inventory", "found"),
    [
        pytest.param(PLAY | {"holiday.yml": "a"}, "site.yml", "hosts", None, id="two files that stand alone"),
        pytest.param(PLAY | {"test_plugins/a.py": ""}, "site.yml", "hosts", ".", id="plugins"),
        pytest.param(PLAY | {"site.yml": "- vars_files: [my.yml]", "my.yml": ""}, "site.yml", "hosts", ".", id="vars"),
        pytest.param(
            {"a/site.yml": "[]", "b/hosts": "", "b/group_vars/all": ""}, "a/site.yml", "b/hosts", ".", id="apart"
        ),
        pytest.param({"plays/site.yml": "[]", "ansible.cfg": ""}, "plays/site.yml", "web,", ".", id="ansible.cfg"),
    ],
)
def test_the_project_is_what_ansible_would_read(here, files, playbook, inventory, found):
    checkout(here, files)
    assert project.find(Path(playbook), [inventory]) == (found and here)


def test_a_home_folder_is_never_taken_for_the_project(here, monkeypatch):
    monkeypatch.setenv("HOME", str(checkout(here, PLAY | {"roles/a/tasks/main.yml": ""})))
    with pytest.raises(Failure, match="name its folder with --project"):
        project.find(Path("site.yml"), ["hosts"])


def test_secrets_and_what_git_ignores_stay_and_installed_roles_go(here):
    sent = PLAY | {".gitignore": "*.log\ngalaxy_roles/\n", "galaxy_roles/a/files/.env": "", "vault_keys.yml": "a: 1"}
    sent |= {"files/vault.key": "$ANSIBLE_VAULT;1.1;AES256\n6162\n"}
    secret = {".vault_pass_prod.txt": "a", ".prod-pass": "b", "same.txt": "in the Secret\n", "site.pem": f"cert\n{KEY}"}
    checkout(here, sent | secret | {"run.log": "", ".env": "", "venv/pyvenv.cfg": ""})
    run("git", "init", "--quiet", "--template=", here)
    with tarfile.open(fileobj=io.BytesIO(project.pack(here, {b"in the Secret"}, (said := []).append))) as archive:
        assert {member.name for member in archive if member.isfile()} == sent.keys()
    assert said[0] == "Left out, as Git ignores them: run.log." and ", ".join(sorted(secret)) in said[1]


def test_variables_with_a_key_are_neither_sent_nor_left_out(here):
    with pytest.raises(Failure, match="group_vars/all has a private key in the clear"):
        project.pack(checkout(here, PLAY | {"group_vars/all": f"key: |\n  {KEY}"}), (), print)
