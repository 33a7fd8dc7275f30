"""Hosts in AWS, through boto3."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial

from legation.api.hostclass import Aws, AwsEndpoints
from legation.hosts.clouds.aws import clusters, networks
from legation.hosts.clouds.aws.egress import Egress
from legation.hosts.clouds.aws.errors import Advice
from legation.hosts.clouds.aws.inventory import Inventory
from legation.hosts.clouds.aws.machines import Machines
from legation.hosts.clouds.aws.session import Session
from legation.hosts.clouds.provider import Adapter, Owned, Provider


def connect(
    section: Aws, credentials: Mapping[str, bytes] | None, installation: str, clock: Callable[[], datetime]
) -> Provider:
    own = section.endpoint_urls or AwsEndpoints()
    endpoints = {service: getattr(own, service) or section.endpoint_url for service in AwsEndpoints.model_fields}
    session = Session(section.region, endpoints, credentials, Advice())
    inventory = Inventory(session, installation)
    machines, egress = Machines(section, session, inventory), Egress(section, session, inventory, clock)

    def remove(owned: Owned) -> bool:
        if (part := inventory.current(owned)) is not None:
            (egress if part.kind in ("nat", "address") else machines).remove(part)
        return part is None

    return Adapter(
        describe=partial(networks.describe, session, section),
        check_egress=egress.check,
        unavailable_sizes=machines.unavailable_sizes,
        image_for=machines.image_for,
        launch=machines.launch,
        find=machines.find,
        console=machines.console,
        terminate=machines.terminate,
        nat_sharers=egress.sharers,
        ensure_egress=lambda network, _: egress.ensure(network),
        release_egress=egress.release,
        list_owned=inventory.list_owned,
        remove=remove,
        cluster_login=lambda cluster, _: clusters.login(session, section.region, cluster.name),
    )
