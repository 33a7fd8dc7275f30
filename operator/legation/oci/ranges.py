"""Ranges of versions, as Helm and Flux write them."""

import re

from semantic_version import NpmSpec, Version

from legation.errors import Failure


def parse(text: str | None) -> NpmSpec:
    """A pre-release is in a range only if the range names one of the same version."""
    tidied = re.sub(r"([<>=^~])\s*v?(?=[0-9])", r"\1", " ".join((text or "*").replace(",", " ").split()))
    try:
        return NpmSpec(tidied)
    except (ValueError, AttributeError):
        raise Failure(f"{text!r} is not a range of versions; write it like >=2.0.0 <3.0.0, ^2.1 or 2.x") from None


def version_of(tag: str) -> Version | None:
    """A tag cannot hold `+`, so Helm writes `_` in its place, and OCM `.build-`."""
    plain = tag.removeprefix("v").replace("_", "+").replace(".build-", "+")
    try:
        return Version(re.sub(r"^([0-9]+\.[0-9]+)(?=$|[-+])", r"\1.0", plain))
    except ValueError:
        return None
