"""One commit's files and those of its submodules. Git's own folders stay outside the tree."""

import os
import tempfile
from pathlib import Path

from legation.errors import Blocked
from legation.runs.git.problems import explain, refused
from legation.runs.git.remote import Remote
from legation.runs.git.workspace import ProgramError, Workspace

_MAX_DEPTH = 4
_MAX_GITMODULES = 64 * 1024


async def checkout(space: Workspace, remote: Remote, ref: str, into: Path, depth: int = 0) -> str:
    """Returns the commit."""
    store = tempfile.mkdtemp(dir=space.folder)

    async def git(*arguments: str) -> str:
        try:
            return os.fsdecode(await space.run(["git", f"--git-dir={store}", "--work-tree=.", *arguments], into))
        except ProgramError as output:
            otherwise = refused("Check the URL, the ref, and that the login may read the repository.")
            raise explain(f"Cannot fetch {ref} of {remote.url[:200]}", str(output), otherwise) from None

    await git("init", "--quiet")
    await git("fetch", "--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", "--", remote.url, ref)
    commit = (await git("rev-parse", "--verify", "FETCH_HEAD^{commit}")).strip()
    await git("checkout", "--quiet", "--detach", commit)
    await space.check_disk()

    # `git submodule` is not used: it lets the tree choose where Git's folders go, which has often led to running code.
    declared = into / ".gitmodules"
    if declared.is_symlink() or not declared.is_file():
        return commit
    if declared.stat().st_size > _MAX_GITMODULES or depth == _MAX_DEPTH:
        raise refused(f"There are too many submodules, or they are over {_MAX_DEPTH} deep; use requirements.yml.")
    for path, url in _submodules(await git("config", "--null", "--no-includes", "--file=.gitmodules", "--list")):
        entry = await git("--literal-pathspecs", "ls-tree", "-z", commit, "--", path)
        if entry.startswith("160000 ") and entry.partition("\t")[2] == f"{path}\0":
            try:
                if Path(os.path.realpath(into / path)) != into / path or not (into / path).is_dir():
                    raise refused("Its folder is behind a symbolic link; move it.")
                await checkout(space, remote.submodule(url), entry.split()[2], into / path, depth + 1)
            except Blocked as problem:
                raise problem.reworded(f"Submodule {path[:60]!r}: {problem}") from None
    return commit


def _submodules(listing: str) -> list[tuple[str, str]]:
    settings = dict(entry.partition("\n")[::2] for entry in listing.split("\0"))
    names = [key.removesuffix(".path") for key in settings if key.startswith("submodule.") and key.endswith(".path")]
    return [
        (settings[f"{name}.path"], settings.get(f"{name}.url", ""))
        for name in names
        if settings.get(f"{name}.update") != "none"
    ]
