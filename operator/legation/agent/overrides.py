"""The settings in force: those of the first boot, which are never edited, under the last update from the hub."""

from datetime import timedelta
from pathlib import Path

from legation import pki
from legation.agent import files
from legation.api import times
from legation.errors import Failure
from legation.protocol.settings import PLACEHOLDER, SETTINGS_FILE, TRUSTED_FILE, UPDATE_FILE, Settings, Update


class Applied(Update):
    base: str = ""
    """The digest of the first-boot trust that this overrides. A new enrolment brings another, which then counts."""


def first_boot(home: Path) -> Settings:
    path = home / "config" / SETTINGS_FILE
    try:
        return Settings.model_validate_json(path.read_text("utf-8-sig"))
    except ValueError:
        raise Failure(f"{path} is damaged; write it as `legation host enrol` prints it") from None
    except OSError as error:
        raise Failure(f"cannot read {path}: {error.strerror}") from None


def in_force(home: Path) -> Update:
    """Its `logins` are None until the hub has sent some; those that the boot script fetched then still count."""
    trust, applied = first_boot(home).trust, files.read(home / UPDATE_FILE, Applied)
    return applied if applied.base == trust.digest else Update(trust=trust)


def save(home: Path, update: Update) -> None:
    if update.trust.trusted_certs or (home / TRUSTED_FILE).exists():
        files.write(home / TRUSTED_FILE, update.trust.trusted_certs or _placeholder(), 0o644)
    files.write(
        home / UPDATE_FILE, Applied(trust=update.trust, logins=update.logins, base=first_boot(home).trust.digest)
    )


def fill_empty_certificates(home: Path) -> None:
    """A boot script of the first release makes an empty file at every boot that finds none, and links Docker to it."""
    if (path := home / TRUSTED_FILE).exists() and not path.stat().st_size:
        files.write(path, _placeholder(), 0o644)


def _placeholder() -> str:
    """Docker fails every pull if its link leads to no certificate. This one's key is not kept, so it signs nothing."""
    unused = pki.new_authority("Legation placeholder", now=times.now(), lifetime=timedelta(days=1))
    return f"{PLACEHOLDER}\n{unused.certificate.decode()}"
