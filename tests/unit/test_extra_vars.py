"""`-e`, beside Ansible's own reading of it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from ansible.errors import AnsibleError
from ansible.parsing.splitter import parse_kv
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from legation.cli import extra_vars
from legation.errors import Failure

FILES = {
    "vars.yml": "base: &base {port: 22}\r\nssh: {<<: *base, on_boot: yes}\r\n"
    "mode: 0644\r\ntext: |\r\n  Größe\r\n  大阪\r\n",
    "my vars.json": '\ufeff{"from_json": [1, 2.5, null]}',
    "vault.yml": "$ANSIBLE_VAULT;1.1;AES256\n6162\n",
    "empty.yml": "",
}
FORMS = [
    "a=1 b=2",
    "",
    "equals=a=b empty=  spaced='x  y' double=\"it's\" partly=a'b c'd",
    r"escapes=a\tb\u00e4 quote=it\'s windows=C:\\new odd=\q",
    "first=1\nsecond=2 \\\n third=3 tab=a\tb=c",
    '{"number": 1, "exponent": 1e-3, "flag": true, "none": null, "nested": {"list": ["1"], "gone": 1}}',
    "{nested: {only: this}, yaml: [yes, 0x10, 1e3, '1.0', 1:30]}",
    "{raw: !unsafe '{{ a }}', deep: !unsafe {b: ['{% x']}, typed: !unsafe 5, quoted: !unsafe '6'}",
    '{"marked": {"__ansible_unsafe": "{{ a }}"}}',
    "@vars.yml",
    "@~/my vars.json",
    "@$HOME/vars.yml",
    "b=later",
]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_bytes(text.encode())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


def test_every_form_gives_what_it_gives_to_ansible_playbook(tmp_path):
    ours = extra_vars.read(FORMS)
    content = "{{ {" + ", ".join(f"'{name}': {name}" for name in ours) + "} | to_json }}"
    task = {"copy": {"content": content, "dest": str(tmp_path / "seen")}}
    play = {"hosts": "localhost", "gather_facts": False, "tasks": [task]}
    (tmp_path / "play.yml").write_text(json.dumps([play]))
    command = [
        Path(sys.executable).with_name("ansible-playbook"),
        "play.yml",
        *(f"--extra-vars={one}" for one in FORMS),
    ]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.dumps(ours) == json.dumps(json.loads((tmp_path / "seen").read_text()))
    assert (len(ours), ours["a"], ours["b"], ours["nested"]) == (31, "1", "later", {"only": "this"})


_PIECES = st.sampled_from(
    [*"ab= '\"\\\n\t", " b=", " c=", " \\ ", " \\\n", r"\n", r"\x3d", "{{", "}}", "{#", "#}", "ä"]
)


@settings(max_examples=1000)
@given(st.lists(_PIECES, max_size=10).map(lambda pieces: "a=" + "".join(pieces)))
def test_pairs_are_split_as_ansible_splits_them(text):
    assume("{" not in text or "\\" not in text.split())  # only the spacing in a template differs, and that is refused
    try:
        theirs = parse_kv(text)
    except AnsibleError:
        theirs = None
    if theirs is None or theirs.pop("_raw_params", "").strip(" \n"):
        with pytest.raises(ValueError, match=r"not closed|not NAME=VALUE"):
            extra_vars._one(text)
    else:
        assert extra_vars._one(text) == theirs


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("a=s3cret words", "quote a value with spaces"),
        ("a='s3cret", "not closed"),
        ("./vars.yml", "put @ before"),
        ("[s3cret]", "not a mapping"),
        ("{a: s3cret: [", "not valid JSON or YAML at line 1"),
        ("@missing", "@missing cannot be read"),
        ("@empty.yml", "not a mapping"),
        ("@vault.yml", "Ansible Vault"),
        ("{a: !vault s3cret}", "Ansible Vault"),
        ('{"a": {"__ansible_vault": "s3cret"}}', "Ansible Vault"),
        ("a={{ s3cret }}", "gives a a template"),
        ("{a: [{version: 1.0}]}", r"a\[0\].version a value of type float"),
        ("{a: 2026-01-02}", "type date"),
        ("{a: {80: http}}", "key that is not text in a"),
        ("{a: &a [*a]}", "too deeply"),
    ],
)
def test_what_would_not_mean_the_same_is_refused_without_being_quoted(option, words):
    with pytest.raises(Failure, match=words) as refusal:
        extra_vars.read([option])
    assert "s3cret" not in str(refusal.value)
