"""Unpacks a playbook's tree."""

import io
import os
import tarfile
import zlib
from pathlib import Path

from legation.runner.plan import RunError

MAX_SIZE = 128 << 20
MAX_FILES = 50_000


def unpack(content: bytes, folder: Path) -> None:
    folder.mkdir()
    size = 0
    try:
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:gz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            for count, member in enumerate(archive, 1):
                if (size := size + member.size) > MAX_SIZE or count > MAX_FILES:
                    raise RunError(f"The playbook's files are over {MAX_SIZE >> 20} MiB, or more than {MAX_FILES}.")
                _check(member, folder.resolve())
                archive.extract(member, folder)
    except (tarfile.TarError, OSError, EOFError, KeyError, zlib.error) as error:
        raise RunError(f"The playbook's files cannot be unpacked: {error}") from None


def _check(member: tarfile.TarInfo, folder: Path) -> None:
    """Also for a Python without the data filter, which came with 3.11.4: Debian 12 has 3.11.2."""
    places = [path := folder / member.name]
    if member.issym() or member.islnk():
        places.append((path.parent if member.issym() else folder) / member.linkname)
    elif not (member.isfile() or member.isdir()):
        raise tarfile.TarError(f"{member.name!r} is not a file, a folder or a link")
    if not all(Path(os.path.realpath(place)).is_relative_to(folder) for place in places):
        raise tarfile.TarError(f"{member.name!r} leads outside the tree")
    member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
    member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
