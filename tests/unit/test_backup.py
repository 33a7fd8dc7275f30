"""A backup's file, as it is saved, edited or damaged, and the checks before a restore."""

import json
from unittest.mock import AsyncMock

import pytest

from legation.client import backup
from legation.errors import Failure

LABELS = {"app.kubernetes.io/component": "installation"}
SECRET = {
    "kind": "Secret",
    "metadata": {"namespace": "a", "name": "b-installation", "labels": LABELS},
    "data": {"id": "MQ=="},
}
OBJECTS = [{"kind": "Namespace", "metadata": {"name": "shop", "annotations": {"note": "é\u2028\n"}}}, SECRET]
TEXT = backup.dumps(OBJECTS)


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n\r\n"),
        TEXT.rstrip(),
        "\n".join(json.dumps(body, indent=2, ensure_ascii=False) for body in OBJECTS),
    ],
)
def test_it_is_read_however_it_was_saved(text):
    assert backup.loads(text.encode()) == OBJECTS


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b" \n", "is empty"),
        (TEXT.encode()[:-9], "line 2 of the backup is cut off"),
        (TEXT.encode("utf-16"), "not text in UTF-8"),
        (TEXT.encode() + b'{"kind": "ClusterRoleBinding", "metadata": {"name": "a"}}', "line 3 .* no object"),
        (b"[1]", "line 1 .* no object"),
        (b"[" * 100_000, "line 1 "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_one_is_refused_whole(content, words):
    with pytest.raises(Failure, match=words):
        backup.loads(content)


@pytest.mark.parametrize(
    ("release", "present", "words"),
    [("other", None, "but a/b-installation; install under"), ("b", {"data": {"id": "Mg=="}}, "has run without hold")],
)
async def test_it_goes_only_onto_an_empty_hub_of_the_same_name(release, present, words):
    await backup.check_installation(AsyncMock(get=AsyncMock(return_value=SECRET)), OBJECTS, "a", "b")
    with pytest.raises(Failure, match=words):
        await backup.check_installation(AsyncMock(get=AsyncMock(return_value=present)), OBJECTS, "a", release)


async def test_one_that_is_cut_between_two_lines_is_refused():
    def listed(resource, namespace):
        named = {"metadata": {"namespace": "shop", "name": "a"}}
        own = {"Secret": [SECRET]} if namespace == "a" else {"Target": [named], "Secret": [named], "ConfigMap": [named]}
        return own.get(resource.kind, [])

    client = AsyncMock(list=AsyncMock(side_effect=listed))
    *kept, _ = await backup.collect(client, "a")
    assert [body["kind"] for body in kept] == ["Target", "Secret", "ConfigMap"]
    with pytest.raises(Failure, match="cut short"):
        await backup.check_installation(client, kept, "a", "b")
