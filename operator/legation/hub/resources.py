"""Where each of our kinds lives in the API."""

from legation.api import keys
from legation.api.base import Object
from legation.kube.resources import Resource


def resource_of(kind: type[Object]) -> Resource:
    return Resource(keys.API_VERSION, kind.__name__, kind.plural)
