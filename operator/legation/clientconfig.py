"""The kubeconfig format, decoded as kubectl's client-go decodes it. Every reader of a kubeconfig starts here. No I/O.

Errors are ValueErrors that finish the sentence "cannot use the kubeconfig: ...". They name a field or a line and never
quote a value, which may be a token.
"""

import base64
import re
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from yaml.composer import Composer

_MAX_NODES = 400_000
_ONLY_IN_GO = re.compile(r"(?P<bool>[yYnN])|(?P<float>[-+]?(?:\.\d+|\d+\.?\d*)[eE][-+]?\d{1,2})")
_NOT_IN_GO = ("tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:value")


def _decoded(text: object) -> object:
    return base64.b64decode(text.encode() + b"==") if isinstance(text, str) else text


Text = Annotated[str, Field(strict=True)]
Item = Annotated[Text, BeforeValidator(lambda value: "" if value is None else value)]
Switch = Annotated[bool, Field(strict=True)]
Data = Annotated[bytes, BeforeValidator(_decoded)]


class Section(BaseModel):
    """As in Go, a null is the same as no value, and a field that is not known is ignored."""

    model_config = ConfigDict(frozen=True, defer_build=True, alias_generator=lambda name: name.replace("_", "-"))

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given

    def fields_in_use(self) -> list[str]:
        """The fields that have a value, as a kubeconfig spells them."""
        return [known.alias or name for name, known in type(self).model_fields.items() if getattr(self, name)]


class Extension(Section):
    name: Text = ""
    extension: Any = None


class Cluster(Section):
    server: Text = ""
    tls_server_name: Text = ""
    insecure_skip_tls_verify: Switch = False
    certificate_authority: Text = ""
    certificate_authority_data: Data = b""
    proxy_url: Text = Field("", repr=False)
    disable_compression: Switch = False
    extensions: tuple[Extension, ...] = ()


class Variable(Section):
    name: Text = ""
    value: Text = Field("", repr=False)


class Exec(Section):
    command: Text = ""
    args: tuple[Item, ...] = Field((), repr=False)
    env: tuple[Variable, ...] = ()
    api_version: Text = Field("", alias="apiVersion")
    install_hint: Text = Field("", alias="installHint")
    provide_cluster_info: Switch = Field(False, alias="provideClusterInfo")
    interactive_mode: Text = Field("", alias="interactiveMode")


class AuthProvider(Section):
    name: Text = ""
    config: dict[Text, Text | None] = Field({}, repr=False)


class User(Section):
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    token: Text = Field("", repr=False)
    token_file: Text = Field("", alias="tokenFile")
    client_certificate: Text = ""
    client_key: Text = ""
    client_certificate_data: Data = b""
    client_key_data: Data = Field(b"", repr=False)
    username: Text = ""
    password: Text = Field("", repr=False)
    as_user: Text = Field("", alias="as")
    as_uid: Text = ""
    as_groups: tuple[Item, ...] = ()
    as_user_extra: dict[Text, tuple[Item, ...] | None] = {}


class Context(Section):
    cluster: Text = ""
    user: Text = ""
    namespace: Text = ""
    extensions: tuple[Extension, ...] = ()


class NamedCluster(Section):
    name: Text = ""
    cluster: Cluster = Field(default_factory=Cluster)


class NamedUser(Section):
    name: Text = ""
    user: User = Field(default_factory=User)


class NamedContext(Section):
    name: Text = ""
    context: Context = Field(default_factory=Context)


class Config(Section):
    api_version: Literal["v1", ""] = Field("", alias="apiVersion")
    kind: Literal["Config", ""] = ""
    current_context: Text = ""
    clusters: tuple[NamedCluster, ...] = ()
    users: tuple[NamedUser, ...] = ()
    contexts: tuple[NamedContext, ...] = ()

    def cluster(self, name: str) -> Cluster | None:
        return next((entry.cluster for entry in self.clusters if entry.name == name), None)

    def user(self, name: str) -> User | None:
        return next((entry.user for entry in self.users if entry.name == name), None)

    def context(self, name: str) -> Context | None:
        return next((entry.context for entry in self.contexts if entry.name == name), None)


class _Loader(Composer, yaml.CSafeLoader):
    """Go's parser is a port of libyaml. The composer is Python's, since deep nesting would crash the one in C."""

    bool_values = yaml.CSafeLoader.bool_values | {"y": True, "n": False}

    def __init__(self, content: bytes) -> None:
        yaml.CSafeLoader.__init__(self, content)
        Composer.__init__(self)
        self._count = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Counts an alias as all that it stands for, so that a small file cannot expand without bound."""
        before, is_alias = self._count, self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        self._count += self._sizes.get(id(node), _MAX_NODES) if is_alias else 1
        if self._count > _MAX_NODES:
            raise ValueError("its aliases expand too far")
        self._sizes.setdefault(id(node), self._count - before)
        return node

    def resolve(self, kind: type[yaml.Node], value: str | None, implicit: Any) -> Any:
        """Dates, `=` and numbers in base 60 are text to Go. `y`, `n` and `1e3` are not."""
        if kind is yaml.ScalarNode and implicit[0] and (found := _ONLY_IN_GO.fullmatch(value or "")):
            return f"tag:yaml.org,2002:{found.lastgroup}"
        tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        return self.DEFAULT_SCALAR_TAG if tag in _NOT_IN_GO or ":" in (value or "") else tag


def document(content: bytes) -> Any:
    """The first YAML or JSON document, in UTF-8 or, with a byte order mark, UTF-16. None if there is none."""
    try:
        return next(yaml.load_all(content, _Loader), None)
    except yaml.MarkedYAMLError as error:
        raise ValueError(
            f"it is not valid YAML at line {(error.problem_mark.line if error.problem_mark else 0) + 1}"
        ) from None
    except yaml.YAMLError:
        raise ValueError("it is not text in UTF-8, or in UTF-16 with a byte order mark") from None
    except (RecursionError, ValueError, LookupError, AttributeError):  # a value that does not fit its tag, too
        raise ValueError("it does not have the form of a kubeconfig") from None


def parse(content: bytes) -> Config:
    found = document(content)
    try:
        config = Config.model_validate({} if found is None else found)
    except ValidationError as error:
        path = ".".join(str(part) for part in error.errors()[0]["loc"] if re.fullmatch(r"[-\w]{1,30}", str(part)))
        raise ValueError(f"its {path} is not valid" if path else "it does not have the form of a kubeconfig") from None
    for kind, entries in (("clusters", config.clusters), ("users", config.users), ("contexts", config.contexts)):
        if len({entry.name for entry in entries}) < len(entries):
            raise ValueError(f"two of its {kind} have the same name")
    return config
