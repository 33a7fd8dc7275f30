"""Azure, through Resource Manager. Operations are started and never awaited: a later call reads what became of them."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial

from legation.api.hostclass import Azure
from legation.hosts.clouds.azure import clusters, egress, inventory, machines, sizes, subnets
from legation.hosts.clouds.azure.session import Session
from legation.hosts.clouds.provider import Adapter, Provider


def connect(
    section: Azure, credentials: Mapping[str, bytes] | None, installation: str, clock: Callable[[], datetime]
) -> Provider:
    session = Session(section, credentials, installation, clock)
    return Adapter(
        describe=partial(subnets.describe, session),
        check_egress=partial(egress.check, session),
        unavailable_sizes=lambda _, wanted: sizes.unavailable(session, wanted),
        image_for=partial(machines.image_for, session),
        launch=partial(machines.launch, session),
        find=partial(machines.find, session),
        console=partial(machines.console, session),
        terminate=partial(machines.terminate, session),
        nat_sharers=lambda network, _: egress.sharers(session, network),
        ensure_egress=partial(egress.ensure, session),
        release_egress=partial(egress.release, session),
        list_owned=partial(inventory.list_owned, session),
        remove=partial(inventory.remove, session),
        cluster_login=lambda cluster, _: clusters.login(session, cluster),
    )
