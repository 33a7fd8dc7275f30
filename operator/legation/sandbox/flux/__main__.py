"""The stand-in's command line. Its flags have the names and the defaults of the controllers' own."""

import argparse
import asyncio
import contextlib
import logging
import signal
import sys
from pathlib import Path

from legation.errors import Failure
from legation.sandbox.flux import stand_in


def main() -> None:
    parser = argparse.ArgumentParser(description="Stand in for Flux's source-controller and helm-controller.")
    parser.add_argument("--kubeconfig", type=Path, required=True)
    parser.add_argument("--storage-path", type=Path, help="where artifacts outlive a restart")
    parser.add_argument("--concurrent", type=int, default=4, help="how many HelmReleases are reconciled at once")
    parser.add_argument("--default-service-account", default="", help="the account of a HelmRelease that names none")
    parser.add_argument("--max-retry-delay", default="15m", help="the longest back-off")
    parser.add_argument("--requeue-dependency", default="30s", help="how often a release that waits is looked at")
    settings = stand_in.Settings(**vars(parser.parse_args()))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("legation").setLevel(logging.INFO)
    # asyncio cancels its main task on SIGINT, which also ends the runs of Helm.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(stand_in.run(settings))
    except Failure as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
