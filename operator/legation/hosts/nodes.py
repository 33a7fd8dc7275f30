"""How a host attests to SPIRE: what pins its node, and its SPIRE agent's configuration. No I/O."""

import json
from importlib import resources

from legation.api.hostclass import Account
from legation.hub.attestation import Contact
from legation.hub.host_records import Attestor
from legation.protocol.settings import HOME, SPIRE_SOCKET

CONFIG_FILE, BUNDLE_FILE, TOKEN_FILE = "spire/agent.conf", "spire/bundle.crt", "spire/token"


def script() -> str:
    """Shell functions that start the SPIRE agent."""
    return resources.files(__package__).joinpath("spire.sh").read_text()


def cloud_attestor(account: Account) -> Attestor:
    return "aws_iid" if account.aws else "azure_imds" if account.azure else "gcp_iit"


def pins(account: Account, machine: str) -> tuple[str, ...]:
    """The selectors that only this VM has. In AWS there is none until the launch has answered with its ID."""
    if gcp := account.gcp:
        return f"gcp_iit:project-id:{gcp.project}", f"gcp_iit:zone:{gcp.zone}", f"gcp_iit:instance-name:{machine}"
    if azure := account.azure:  # Resource Graph, which the server asks, answers in lower case
        place = f"subscription-id:{azure.subscription_id}", f"resource-group:{azure.resource_group}"
        return tuple(f"azure_imds:{text.lower()}" for text in (*place, f"vm-name:{machine}"))
    return ()


def agent_config(contact: Contact, attestor: Attestor, account: Account | None) -> str:
    domain = account.azure.tenant_domain if account and account.azure and attestor == "azure_imds" else None
    return f"""\
agent {{
  trust_domain = {json.dumps(contact.trust_domain)}
  server_address = {json.dumps(contact.address[0])}
  server_port = {contact.address[1]}
  trust_bundle_path = "{HOME}/{BUNDLE_FILE}"
  data_dir = "{HOME}/spire/data"
  socket_path = "{HOME}/{SPIRE_SOCKET}"
}}
plugins {{
  NodeAttestor "{attestor}" {{ plugin_data {{ {f"tenant_domain = {json.dumps(domain)}" if domain else ""} }} }}
  KeyManager "disk" {{ plugin_data {{ directory = "{HOME}/spire/data" }} }}
  WorkloadAttestor "unix" {{ plugin_data {{ }} }}
}}
"""
