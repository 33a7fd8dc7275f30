"""Where a repository is, and the login for it. No I/O."""

import codecs
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self
from urllib.parse import unquote, urlsplit

from legation import net, pki
from legation.runs.git.problems import refused

PORTS = {"https": 443, "http": 80, "ssh": 22}
_SCP = re.compile(r"(?P<top>\w[-\w.]*@(?P<host>[^:/@\[\]]+|\[[^/@\]]+\]):)(?P<path>[^-].*)", re.ASCII)
_HOST = re.compile(r"[a-z0-9_:][-a-z0-9_.:]*")


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Remote:
    origin: Origin
    top: str
    """The URL up to its path. Over HTTP it has no user, who is part of the login."""
    path: str
    user: str = field(default="", repr=False)

    @property
    def url(self) -> str:
        return self.top + self.path

    @classmethod
    def parse(cls, url: str) -> Self:
        """A refusal never repeats the URL, which may hold a password."""
        if re.match(r"(\w+://|\w[-\w.]*@)?[^/@:]*:(?!//)[^/]*@", url):
            raise refused("A repository's URL has a password in it; put that in the Secret of secretRef.")
        try:
            remote = cls._split(url)
            if _HOST.fullmatch(remote.origin.host) and url.isprintable() and " " not in url:
                return remote
        except (KeyError, ValueError):
            pass
        raise refused("A repository's URL must be https://HOST/PATH, ssh://USER@HOST/PATH or USER@HOST:PATH.")

    @classmethod
    def _split(cls, url: str) -> Self:
        if "://" not in url and (short := _SCP.fullmatch(url)):
            return cls(Origin("ssh", short["host"].strip("[]").lower(), 22), short["top"], short["path"])
        parts = urlsplit(url)
        origin = Origin(parts.scheme, parts.hostname or "", parts.port or PORTS[parts.scheme])
        if parts.password is not None or parts.scheme not in PORTS:
            raise ValueError
        if parts.scheme == "ssh":
            return cls(origin, f"ssh://{parts.netloc}", parts.path)
        return cls(origin, f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", parts.path, parts.username or "")

    def submodule(self, url: str) -> Self:
        if url.startswith(("./", "../")):
            url = self.top + posixpath.normpath(f"{self.path}/{url}")
        return self.parse(url)


@dataclass(frozen=True, repr=False)
class Login:
    """Only those parts of the Secret that the repository's scheme can use."""

    username: str = ""
    password: str = ""
    private_key: str = ""
    known_hosts: str = ""
    ca: bytes = b""

    @classmethod
    def of(cls, remote: Remote, data: Mapping[str, bytes]) -> Self:
        given = _text(data, "ca.crt")
        ca = pki.bundle_in(given.encode()).encode()
        if given and not ca:
            raise refused("The Secret's ca.crt holds no PEM certificate; put the server's CA there.")
        username = _text(data, "username") or unquote(remote.user) or "git"
        if remote.origin.scheme == "ssh":
            key, known_hosts = _text(data, "ssh-privatekey"), _text(data, "known_hosts")
            if not (key and known_hosts):
                raise refused("SSH needs secretRef to name a Secret with both ssh-privatekey and known_hosts.")
            if not re.fullmatch(r"\w[-\w.@]*", username):
                raise refused("The Secret's username is not one that SSH takes; correct it or leave it out.")
            return cls(username, private_key=key + "\n", known_hosts=known_hosts + "\n", ca=ca)
        password = _text(data, "password")
        if not password and ("username" in data or "ssh-privatekey" in data):
            raise refused("The Secret has no password; add one, or a token as one, or use an ssh:// URL for a key.")
        if re.search(r"[\r\n\0]", username + password):
            raise refused("The Secret's username and password must each be one line.")
        if password and remote.origin.scheme == "http" and not net.is_loopback(remote.origin.host):
            raise refused("A login is never sent over plain HTTP; use an https:// URL.")
        return cls(username, password, ca=ca)


def _text(data: Mapping[str, bytes], key: str) -> str:
    """As it was meant, whichever editor or shell saved it."""
    value = data.get(key, b"")
    try:
        text = value.decode("utf-16" if value.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        raise refused(f"The Secret's {key} is not text; save it as UTF-8.") from None
    text = text.replace("\r\n", "\n")
    return text.strip("\r\n") if key == "password" else text.strip()
