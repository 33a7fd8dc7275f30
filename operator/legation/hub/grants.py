"""Whether a reference may cross namespaces."""

from legation.api.base import Key, Object
from legation.hub.cache import Cache


class Grants:
    def __init__(self, cache: Cache) -> None:
        self._in = cache.grants_in

    def may_refer(self, source: Object, kind: type[Object], key: Key) -> bool:
        namespace, name = key
        if namespace == source.metadata.namespace:
            return True
        return any(grant.allows(source, kind, name) for grant in self._in[namespace])


def not_granted(source: Object, kind: type[Object], key: Key) -> str:
    origin = f"{type(source).__name__} in {source.metadata.namespace}"
    return f"{kind.__name__} {'/'.join(key)} is not granted; add a ReferenceGrant in {key[0]} from {origin}."
