"""Google Cloud: hosts, and Artifact Registry."""

import re
from typing import cast

from legation.api.hostclass import Account, Gcp
from legation.hosts.clouds.cloud import INSTALL_DOCKER, METADATA_URL, Cloud


class GcpCloud(Cloud):
    name = "gcp"
    sdk_module = "google.cloud.compute_v1"
    cloud_config = INSTALL_DOCKER
    docker_settings = {"mtu": 1460}  # a network's default; Docker would use 1500, and large packets would be lost
    attestor = "gcp_iit"

    def node_selectors(self, account: Account, machine: str) -> tuple[str, ...]:
        gcp = cast(Gcp, account.gcp)
        return f"gcp_iit:project-id:{gcp.project}", f"gcp_iit:zone:{gcp.zone}", f"gcp_iit:instance-name:{machine}"

    def registry_login(self, account: Account, host: str) -> str | None:
        if not (account.gcp and account.gcp.service_account and re.search(r"(^|\.)gcr\.io$|-docker\.pkg\.dev$", host)):
            return None
        return f"gcp {host} {METADATA_URL}/computeMetadata/v1/instance/service-accounts/default/token"

    def sweep_scope(self, account: Account) -> tuple[str | None, ...]:
        gcp = cast(Gcp, account.gcp)
        return *account.place, gcp.zone, gcp.subnetwork
