"""The conformance suite: what Legation relies on in Flux. It must pass on the real controllers and on the stand-in."""

import pytest

from tests.rig.flux import Flux


@pytest.fixture(scope="module")
def running_flux(hub):
    yield
    hub.clear_flux()


@pytest.fixture
def flux(hub, running_flux):
    hub.start_flux()
    namespace = Flux(hub, hub.cluster)
    yield namespace
    namespace.clear()
