"""Which notifications go to which destinations. No I/O."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, ValidationError

from legation.api.base import Model
from legation.api.selector import Selector
from legation.audit.notices import NoticeType
from legation.errors import Failure


class NotificationRoute(Model):
    to: Annotated[tuple[str, ...], Field(min_length=1)]
    """Keys of the destinations' Secret."""
    types: tuple[NoticeType, ...] = ()
    namespaces: tuple[str, ...] = ()
    selector: Selector = Selector()

    @classmethod
    def read(cls, text: str) -> Self:
        try:
            return cls.model_validate_json(text, extra="forbid")
        except ValidationError as error:
            first = error.errors()[0]
            raise Failure(f"notifications.routes: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None

    def matches(self, type: NoticeType, namespace: str, labels: Mapping[str, str]) -> bool:
        """A list that is left out matches everything."""
        is_listed = type in (self.types or [type]) and namespace in (self.namespaces or [namespace])
        return is_listed and self.selector.matches(labels)
