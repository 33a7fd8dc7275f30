"""The configuration of a host's SPIRE agent. No I/O."""

import json
from importlib import resources

from legation.api.hostclass import Account
from legation.hosts import clouds
from legation.hub.attestation import ServerInfo
from legation.hub.host_records import Attestor
from legation.protocol.settings import HOME, SPIRE_SOCKET

CONFIG_FILE, BUNDLE_FILE, TOKEN_FILE = "spire/agent.conf", "spire/bundle.crt", "spire/token"


def script() -> str:
    """Shell functions that start the SPIRE agent."""
    return resources.files(__package__).joinpath("spire.sh").read_text()


def agent_config(server_info: ServerInfo, attestor: Attestor, account: Account | None) -> str:
    settings = clouds.named(account.cloud).attestor_settings(account) if account and attestor != "join_token" else ""
    return f"""\
agent {{
  trust_domain = {json.dumps(server_info.trust_domain)}
  server_address = {json.dumps(server_info.address[0])}
  server_port = {server_info.address[1]}
  trust_bundle_path = "{HOME}/{BUNDLE_FILE}"
  data_dir = "{HOME}/spire/data"
  socket_path = "{HOME}/{SPIRE_SOCKET}"
}}
plugins {{
  NodeAttestor "{attestor}" {{ plugin_data {{ {settings} }} }}
  KeyManager "disk" {{ plugin_data {{ directory = "{HOME}/spire/data" }} }}
  WorkloadAttestor "unix" {{ plugin_data {{ }} }}
}}
"""
