"""Packs a folder so that the same files always give the same bytes."""

import gzip
import io
import os
import tarfile
from collections.abc import Callable
from pathlib import Path

from legation.protocol.work import MAX_CONTENT
from legation.runs.git.problems import refused, too_large

_LEFT_OUT = frozenset({".git", ".galaxy_install_info"})  # the second holds the time


def is_within(path: Path, top: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(top)


def pack(top: Path, wanted: Callable[[Path], bool] = lambda _: True) -> bytes:
    packed = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w") as archive,
    ):
        pending = _children(top)
        while pending and packed.tell() <= MAX_CONTENT:
            if not wanted(path := pending.pop()):
                continue
            entry = tarfile.TarInfo(str(path.relative_to(top)))
            if path.is_symlink():
                if path.readlink().is_absolute() or not is_within(path, top):
                    raise refused(f"The symbolic link {entry.name[:200]!r} leads out of the tree; remove it.")
                entry.type, entry.linkname = tarfile.SYMTYPE, str(path.readlink())
                archive.addfile(entry)
            elif path.is_dir():
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(entry)
                pending += _children(path)
            elif path.is_file():
                found = path.stat()
                entry.size, entry.mode = found.st_size, 0o755 if found.st_mode & 0o100 else 0o644
                with path.open("rb") as file:
                    archive.addfile(entry, file)
    if packed.tell() > MAX_CONTENT:
        raise too_large("The tree with its roles and collections, compressed,", MAX_CONTENT)
    return packed.getvalue()


def _children(folder: Path) -> list[Path]:
    return sorted((path for path in folder.iterdir() if path.name not in _LEFT_OUT), reverse=True)
