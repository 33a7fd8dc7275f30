import io
import tarfile

import pytest

from legation.runner import content
from legation.runner.plan import RunError


@pytest.fixture(autouse=True, params=["with the data filter", "as on Debian 12"])
def python(request, monkeypatch):
    if "Debian" in request.param:
        monkeypatch.setattr(tarfile, "data_filter", lambda member, _: member)


def archive(*members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as packed:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode, member.size = kind, target, 0o4777, 9 * (kind == tarfile.REGTYPE)
            packed.addfile(member, io.BytesIO(b"some text"))
    return buffer.getvalue()


@pytest.mark.parametrize(
    "members",
    [
        [("../out", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, ".."), ("link/out", tarfile.REGTYPE, "")],
        [("here", tarfile.SYMTYPE, "."), ("here/link", tarfile.SYMTYPE, ".."), ("link/out", tarfile.REGTYPE, "")],
        [("link", tarfile.LNKTYPE, "../out")],
        [("pipe", tarfile.FIFOTYPE, "")],
    ],
)
def test_nothing_lands_outside_the_tree(tmp_path, members):
    with pytest.raises(RunError, match="cannot be unpacked"):
        content.unpack(archive(*members), tmp_path / "tree")
    assert [path.name for path in tmp_path.iterdir()] == ["tree"]


def test_a_tree_keeps_its_links_loses_its_special_modes_and_has_a_size_limit(tmp_path, monkeypatch):
    packed = archive(("a/run", tarfile.REGTYPE, ""), ("b/link", tarfile.SYMTYPE, "../a/run"))
    content.unpack(packed, tmp_path / "tree")
    assert (tmp_path / "tree/b/link").stat().st_mode & 0o7777 == 0o755
    monkeypatch.setattr(content, "MAX_SIZE", 8)
    with pytest.raises(RunError, match="are over"):
        content.unpack(packed, tmp_path / "large")
