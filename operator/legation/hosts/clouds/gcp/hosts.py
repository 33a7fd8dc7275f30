"""Google Cloud, through google-cloud-compute."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial

from legation.api.hostclass import Gcp
from legation.hosts.clouds.gcp import clusters, egress, inventory, machines, subnets
from legation.hosts.clouds.gcp.session import Session
from legation.hosts.clouds.provider import Adapter, Provider


def connect(
    section: Gcp, credentials: Mapping[str, bytes] | None, installation: str, clock: Callable[[], datetime]
) -> Provider:
    session = Session(section, credentials, installation, clock)
    return Adapter(
        describe=partial(subnets.describe, session),
        check_egress=partial(egress.check, session),
        unavailable_sizes=lambda _, sizes: machines.unavailable_sizes(session, sizes),
        image_for=partial(machines.image_for, session),
        launch=partial(machines.launch, session),
        find=partial(machines.find, session),
        console=partial(machines.console, session),
        terminate=partial(machines.terminate, session),
        nat_sharers=lambda network, _: egress.sharers(session, network),
        ensure_egress=lambda network, _: egress.ensure(session, network),
        release_egress=partial(egress.release, session),
        list_owned=partial(inventory.list_owned, session),
        remove=partial(inventory.remove, session),
        cluster_login=partial(clusters.login, session),
    )
