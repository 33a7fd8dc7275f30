"""`-e`, beside Ansible's own reading of it."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from ansible.errors import AnsibleError
from ansible.parsing.splitter import parse_kv
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from legation.cli import extra_vars
from legation.errors import Failure
from tests.rig.runner import carry_out, job, play
from tests.rig.world import run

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
    """template="{{ a }} and {{ own }}" spaces={{ a | int + 1 }}""",
    "{version: 1.0, day: 2026-01-02, ports: {80: http}, huge: 99999999999999999999, unsorted: {z: 1, a: 2}}",
    "{mixed: ['{{ a }}', !unsafe '{{ a }}', !unsafe [six, '6']]}",
]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_bytes(text.encode())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


async def test_every_form_gives_a_run_what_it_gives_ansible_playbook(tmp_path):
    def playbook(file):
        """The names are ours, so one that we lose shows only in the count below."""
        content = "".join(f"{name} {{{{ {name} | type_debug }}}} {{{{ [{name}] | string }}}}\n" for name in names)
        return play(
            {"copy": {"content": content, "dest": str(tmp_path / file)}},
            vars={"own": "the play's", "ansible_python_interpreter": sys.executable},
        )

    ours = extra_vars.read(FORMS)
    stored = json.loads(json.dumps(ours["extraVars"], sort_keys=True))
    names = [*stored, *(name for name in extra_vars._mapping(ours["extraVarsYAML"]) if name not in stored)]
    (tmp_path / "play.yml").write_text(json.dumps(playbook("theirs")["site.yml"]))
    program = Path(sys.executable).with_name("ansible-playbook")
    await asyncio.to_thread(
        run, program, "--inventory=127.0.0.1,", "play.yml", *(f"--extra-vars={one}" for one in FORMS)
    )
    result, output = await carry_out(job(extra_vars=stored, extra_vars_yaml=ours["extraVarsYAML"]), playbook("ours"))
    assert result.succeeded, output
    seen = (tmp_path / "ours").read_text()
    assert seen == (tmp_path / "theirs").read_text()
    assert len(names) == 39 and "['1 and the play" in seen.replace('"', "'")


def test_plain_values_need_nothing_of_an_agent_but_extra_vars():
    assert extra_vars.read(["a=1 b=2", '{"c": {"d": [1.5]}}']) == {"extraVars": {"a": "1", "b": "2", "c": {"d": [1.5]}}}
    assert extra_vars.read([]) == {}


_PIECES = st.sampled_from(
    [*"ab= '\"\\\n\t", " b=", " c=", " \\ ", " \\\n", r"\n", r"\x3d", "{{", "}}", "{#", "#}", "ä"]
)


@settings(max_examples=500)
@given(st.lists(_PIECES, max_size=10).map(lambda pieces: "a=" + "".join(pieces)))
def test_pairs_are_split_as_ansible_splits_them(text):
    assume("{" not in text or "\\" not in text.split())  # then only the spacing within a Jinja block differs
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
        ("a=s3cret\udcff", "not UTF-8"),
        ("{a: &a [*a]}", "too deeply"),
    ],
)
def test_bad_input_is_refused_without_being_quoted(option, words):
    with pytest.raises(Failure, match=words) as refusal:
        extra_vars.read([option])
    assert "s3cret" not in str(refusal.value)
