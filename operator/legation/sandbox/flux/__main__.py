"""The stand-in's command line. It takes helm-controller's flags where it has their behaviour."""

import argparse
import asyncio
import logging
from pathlib import Path

from legation.sandbox.flux import stand_in

parser = argparse.ArgumentParser(description="Stand in for Flux's source-controller and helm-controller.")
parser.add_argument("--kubeconfig", type=Path, required=True)
arguments = parser.parse_args()
logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
logging.getLogger("legation").setLevel(logging.INFO)
asyncio.run(stand_in.run(arguments.kubeconfig))
