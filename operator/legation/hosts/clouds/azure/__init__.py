"""Azure: hosts, and its container registry."""

import json
import re
from datetime import timedelta
from typing import cast
from urllib.parse import urlencode

from legation.api.hostclass import Account, Azure
from legation.hosts.clouds.azure.limits import READ_SECONDS
from legation.hosts.clouds.cloud import INSTALL_DOCKER, METADATA_URL, Cloud


class AzureCloud(Cloud):
    name = "azure"
    sdk_module = "azure"
    user_data_limit = 65_535
    cloud_config = INSTALL_DOCKER
    find_interval = timedelta(seconds=READ_SECONDS)
    attestor = "azure_imds"

    def node_selectors(self, account: Account, machine: str) -> tuple[str, ...]:
        """In lower case, as Resource Graph answers the SPIRE server."""
        azure = cast(Azure, account.azure)
        place = f"subscription-id:{azure.subscription_id}", f"resource-group:{azure.resource_group}"
        return tuple(f"azure_imds:{text.lower()}" for text in (*place, f"vm-name:{machine}"))

    def attestor_settings(self, account: Account) -> str:
        domain = cast(Azure, account.azure).tenant_domain
        return f"tenant_domain = {json.dumps(domain)}" if domain else ""

    def registry_login(self, account: Account, host: str) -> str | None:
        if not (account.azure and account.azure.identity_id and re.search(r"\.azurecr\.(io|cn|us)$", host)):
            return None
        audience = "https://containerregistry.azure.net"
        query = urlencode({"api-version": "2018-02-01", "resource": audience, "msi_res_id": account.azure.identity_id})
        return f"azure {host} {METADATA_URL}/metadata/identity/oauth2/token?{query} https://{host}/oauth2/exchange"
