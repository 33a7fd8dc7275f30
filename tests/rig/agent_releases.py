"""Signed AgentReleases, whose images are in a registry with a private CA and a login."""

from tests.rig import signing
from tests.rig.world import run


class Releases:
    def __init__(self, hub, repository, folder, ca):
        self._hub, self._repository, self._keys = hub, repository, signing.key_pair(folder)
        self._access = {"docker_config": folder, "ca": ca}
        self._env = hub.world().env | {"SSL_CERT_FILE": str(ca), "DOCKER_CONFIG": str(folder)}

    def crane(self, *arguments, **options):
        return run("crane", *arguments, env=self._env, **options).stdout.strip()

    def derived(self, change, *, signed=True):
        """An image with the first one's layers."""
        image = self.crane("mutate", f"{self._repository}:1", change, f"--tag={self._repository}:2")
        if signed:
            self.sign(image)
        return image

    def sign(self, image):
        signing.sign(image, self._keys, **self._access)

    def publish(self, name, version, **images):
        spec = {"version": version, "images": images, "signer": {"publicKey": self._keys.public}}
        self._hub.api.apply("AgentRelease", name, "test", spec=spec)
