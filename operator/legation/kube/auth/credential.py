"""What a request presents to the API server."""

import math
from dataclasses import dataclass, field

from legation import pki


@dataclass(frozen=True)
class Credential:
    token: str = field(default="", repr=False)
    certificate: pki.Pair | None = None
    expires_at: float = field(default=math.inf, compare=False)
    """When to ask its source again, in seconds since the epoch."""
