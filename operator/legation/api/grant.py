"""ReferenceGrant: a namespace's consent to be referred to from another."""

from typing import Annotated, Literal

from pydantic import Field

from legation.api.base import Model, Name, Namespace, Object

Group = Literal["solar.opendefense.cloud"]


class GrantFrom(Model):
    group: Group
    """The referring kind's API group."""
    kind: Literal["Profile", "ReleaseBinding", "Release", "Target", "RegistryBinding", "RenderArtifact"]
    """The kind that may refer. The last two exist only in SolAr, so an entry for them grants nothing."""
    namespace: Namespace
    """The namespace that it may refer from."""


class GrantTo(Model):
    group: Group
    """The exposed kind's API group."""
    kind: Literal["Target", "ComponentVersion", "Registry"]
    """The kind that is exposed."""
    name: Name | None = None
    """Narrows the grant to one object."""


class ReferenceGrantSpec(Model):
    from_: Annotated[tuple[GrantFrom, ...], Field(alias="from", min_length=1, max_length=256)]
    """Who may refer."""
    to: Annotated[tuple[GrantTo, ...], Field(min_length=1, max_length=256)]
    """What they may refer to, in this namespace."""


class ReferenceGrant(Object):
    """Lets objects of other namespaces refer to objects of this one. It lives beside what it exposes."""

    plural = "referencegrants"
    short_name = "lgrant"

    spec: ReferenceGrantSpec
    """Who may refer to what."""

    def allows(self, source: Object, kind: type[Object], name: str) -> bool:
        origin = type(source).__name__, source.metadata.namespace
        return any((entry.kind, entry.namespace) == origin for entry in self.spec.from_) and any(
            entry.kind == kind.__name__ and entry.name in (None, name) for entry in self.spec.to
        )
