"""The page Identity."""

import re
from operator import itemgetter

from legation.api.base import Json
from legation.api.trust import AgentTrust
from legation.console.forms import Form, sentence
from legation.console.page import Done, Page
from legation.console.tables import Columns, table
from legation.console.view import View
from legation.errors import Failure
from legation.protocol import spire_admin
from legation.protocol.spire_admin import AdminAction

_CLUSTER = re.compile(r"^spiffe://[^/]+/(?:cluster|spire/agent/k8s_psat)/([^/]+)")
_OTHERS = "Hosts and others"
_ACTS: dict[AdminAction, str] = {
    "ban": "It is banned. What it has been issued stays valid until it expires.",
    "evict": "It is evicted.",
    "create-entry": "The entry was created.",
    "delete-entry": "The entry was deleted.",
}
_TOPICS: dict[AdminAction, Columns] = {
    "agents": {
        "Cluster": itemgetter("cluster"),
        "ID": itemgetter("id"),
        "Attestor": itemgetter("attestor"),
        "Expires": lambda agent: "Banned" if agent["banned"] else agent["expiresAt"],
        "": None,
    },
    "entries": {
        "Cluster": itemgetter("cluster"),
        "ID": itemgetter("spiffeID"),
        "Parent": itemgetter("parent"),
        "Selectors": itemgetter("selectors"),
        "": None,
    },
}


def _cluster_of(item: Json) -> str:
    found = (_CLUSTER.match(item.get(field, "")) for field in ("parent", "spiffeID", "id"))
    return next((match[1] for match in found if match), _OTHERS)


async def _show(view: View, form: Form) -> Json:
    shown: Json = {"trust": view.trust, "trust_unknown": view.why_unknown(AgentTrust)}
    gateway = view.trust.status.gateway if view.trust else None
    shown["lack"] = gateway and await view.rights.lack(
        "create", "serviceaccounts/token", gateway.namespace, spire_admin.account(gateway.release, "admin")
    )
    try:
        if view.standing.hub_trouble:
            raise Failure(view.standing.hub_trouble)
        for topic, columns in _TOPICS.items():
            rows = [item | {"cluster": _cluster_of(item)} for item in await view.spire_list(topic)]
            rows.sort(key=lambda row: (row["cluster"], row.get("spiffeID", row["id"])))
            shown[topic] = table(topic, rows, form, columns)
    except Failure as error:
        unknown = f"SPIRE cannot be listed. {sentence(error)}"
        shown |= {topic: table(topic, [], form, columns, unknown=unknown) for topic, columns in _TOPICS.items()}
    return shown


async def _act(view: View, form: Form) -> Done:
    if (topic := next((known for known in _ACTS if known == form.get("do")), None)) is None:
        raise Failure("there is no such order")
    if topic == "create-entry":
        entry = {"parent": form.get("parent", "").strip(), "selectors": tuple(form.get("selectors", "").split())}
        await view.spire_do(topic, id=form.get("spiffe", "").strip(), x509_ttl=3600, jwt_ttl=300, **entry)
    else:
        await view.spire_do(topic, id=form.get("id", ""))
    return Done(_ACTS[topic])


PAGES = {"identity": Page(_show, _act)}
