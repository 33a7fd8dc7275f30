"""Which local files `legation run playbook` sends, and packing them."""

import configparser
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from legation.errors import Failure
from legation.runner.content import MAX_FILES, MAX_SIZE

MAX_INLINE = 256 * 1024
_SIGNS = (
    "ansible.cfg",
    "roles",
    "collections",
    "library",
    "*_plugins",
    "group_vars",
    "host_vars",
    "tasks",
    "templates",
    "files",
    "vars",
)
_NEVER = frozenset({".git", ".hg", ".svn", "__pycache__"})
_NOT_AT_THE_TOP = frozenset({".terraform", "node_modules", ".ssh", ".env"})
_INSTALLED = re.compile(r"(^|/)([^/]*roles|ansible_collections)/")
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----(\s|\\n)*([A-Za-z0-9+/]{32}|Proc-Type)")
_PASSWORD_NAME = re.compile(r"(\..*pass|.*vault.*(pass|key)).*", re.IGNORECASE)
_NAMED = 10
_CODE = (".yml", ".yaml", ".json", ".j2", ".py", ".md")


def read_text(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig") as source:
            text = source.read(MAX_INLINE + 1)
    except OSError as error:
        raise Failure(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Failure(f"{file} is not UTF-8 text; save it as UTF-8") from None
    if not text.strip() or len(text) > MAX_INLINE:
        raise Failure(f"{file} is {'over 256 KiB; give --project' if text.strip() else 'empty'}")
    return text


def find(playbook: Path, inventories: Sequence[str]) -> Path | None:
    """The project's folder, or None if the playbook and its inventory are two files that stand alone."""
    playbook, here = _absolute(playbook), Path.cwd()
    sources = [_absolute(Path(source)) for source in inventories if "," not in source]
    folders = [playbook.parent, *(source.parent for source in sources)]
    has_more = any(any(folder.glob(sign)) for folder in folders for sign in _SIGNS) or _names_a_neighbour(playbook)
    if playbook.is_relative_to(here) and ((here / "ansible.cfg").is_file() or (has_more and _holds(here, sources))):
        found = here
    elif has_more or len(sources) > 1 or any(map(Path.is_dir, sources)):
        found = Path(os.path.commonpath(folders))
    else:
        return None
    if Path.home().is_relative_to(found) or not (found.is_relative_to(here) or found in folders):
        raise Failure(f"the project seems to be all of {found}; name its folder with --project")
    return found


def _names_a_neighbour(playbook: Path) -> bool:
    """As by `vars_files`, `import_playbook` or `src`."""
    mentioned = set(re.findall(r"[-\w]+\.[-\w.]+|[-\w]+(?=/)", read_text(playbook)))
    return any(entry.name in mentioned for entry in playbook.parent.iterdir() if entry != playbook)


def _holds(folder: Path, paths: Sequence[Path]) -> bool:
    return all(path.is_relative_to(folder) for path in paths)


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100, since a link keeps its place in the project


def within(project: Path, path: Path) -> str:
    """The path as Ansible would find it from here, or else from the project's folder."""
    top = _absolute(project)
    found = next((one for one in (_absolute(path), top / path) if one.exists() and one.is_relative_to(top)), None)
    if found is None:
        raise Failure(f"there is no {path} in the project {project}")
    return found.relative_to(top).as_posix()


def inventory(sources: Sequence[str], place: Callable[[str], str] | None) -> dict[str, Any] | None:
    """The run's `inventory`. `place` gives a source's path in the project, if there is one."""
    if not sources:
        return None
    if any("," in source for source in sources) or place is None:
        if len(sources) > 1:
            raise Failure("a list of hosts cannot be combined with another -i; put them in an inventory file")
        listed = "".join(f"{host.strip()}\n" for host in sources[0].split(",") if host.strip())
        return {"inline": listed if "," in sources[0] else read_text(Path(sources[0]))}
    first, *rest = map(place, sources)
    return {"path": first, **({"morePaths": rest} if rest else {})}


def pack(project: Path, passwords: Collection[bytes], say: Callable[[str], None]) -> bytes:
    """ConfigMaps are no place for secrets, so what looks like one stays here, as does what Git ignores."""
    from legation.runs.git import archive

    top, ignored, named = project.resolve(), _ignored(project), _password_files(project)
    kept, secret, size = set[Path](), [], 0
    for path in _walk(top, ignored):
        if path.is_file() and not path.is_symlink():
            if (size := size + path.stat().st_size) > MAX_SIZE or len(kept) >= MAX_FILES:
                raise Failure(f"{project} has over {MAX_SIZE >> 20} MiB or {MAX_FILES} files; have Git ignore some")
            if path in named or _is_secret(path, passwords):
                secret.append(path.relative_to(top).as_posix())
                continue
        kept.add(path)
    beside = sorted(path.relative_to(top).as_posix() for path in ignored if path.parent == top or path.parent in kept)
    if beside:  # one of them may hold variables
        more = f" and {len(beside) - _NAMED} more" if beside[_NAMED:] else ""
        say(f"Left out, as Git ignores them: {', '.join(beside[:_NAMED])}{more}.")
    if secret:
        say(f"Left out, as keys or passwords: {', '.join(sorted(secret))}. Use a Secret, or Ansible Vault.")
    try:
        packed = archive.pack(top, kept.__contains__)
    except OSError as error:
        raise Failure(f"cannot read {error.filename}: {error.strerror}") from None
    say(f"Sending {sum(map(Path.is_file, kept))} files of {top}, {len(packed) // 1024 + 1} KiB.")
    return packed


def _walk(top: Path, ignored: set[Path]) -> Iterator[Path]:
    for parent, folders, files in os.walk(top):
        for names in (folders, files):
            unwanted = _NEVER | _NOT_AT_THE_TOP if parent == str(top) else _NEVER
            paths = (Path(parent, name) for name in names if name not in unwanted)
            wanted = [path for path in paths if path not in ignored and not os.path.exists(path / "pyvenv.cfg")]  # noqa: PTH110, never raises
            names[:] = [path.name for path in wanted]
            yield from wanted


def _ignored(project: Path) -> set[Path]:
    """Installed roles and collections are sent although Git ignores them, since nothing installs them later."""
    if not shutil.which("git"):
        return set()
    command = ["git", "-C", str(project), "ls-files", "-z", "--others", "--ignored", "--exclude-standard"]
    listed = subprocess.run(command, capture_output=True, check=False).stdout.split(b"\0")
    return {project.resolve() / name for name in map(os.fsdecode, listed) if name and not _INSTALLED.search(name)}


def _password_files(project: Path) -> set[Path]:
    parser = configparser.RawConfigParser(inline_comment_prefixes=(";",))
    try:
        parser.read(project / "ansible.cfg", "utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise Failure(f"cannot read {project / 'ansible.cfg'}: {error}") from None
    settings = ("vault_password_file", "vault_identity_list", "connection_password_file", "become_password_file")
    entries = ",".join(parser.get("defaults", name, fallback="") for name in settings).split(",")
    return {(project / entry.rpartition("@")[2].strip(" \"'")).resolve() for entry in entries if entry}


def _is_secret(file: Path, passwords: Collection[bytes]) -> bool:
    """A collection's keys are its examples. A playbook's own files cannot be left out without changing what it does."""
    if "ansible_collections" in file.parts:
        return False
    try:
        content = file.read_bytes()
    except OSError as error:
        raise Failure(f"cannot read {file}: {error.strerror}") from None
    if content.startswith(b"$ANSIBLE_VAULT"):
        return False
    has_key = _PRIVATE_KEY.search(content) is not None
    if file.suffix not in _CODE and not {"group_vars", "host_vars"} & set(file.parts):
        return has_key or content.strip() in passwords or _PASSWORD_NAME.fullmatch(file.name) is not None
    if has_key:
        raise Failure(f"{file} has a private key in the clear; encrypt it with ansible-vault, or give --git")
    return False
