import os
import platform
import sys

from hack.bench import (
    charts,
    console,
    credentials,
    deadlines,
    entries,
    flood,
    handover,
    hosts,
    inputs,
    inspections,
    rbac,
    rollout,
    rotation,
    runs,
    scale,
)

BENCHMARKS = {
    module.__name__.rpartition(".")[2]: module.measure
    for module in (
        scale,
        rollout,
        credentials,
        rbac,
        rotation,
        runs,
        inspections,
        inputs,
        flood,
        console,
        handover,
        charts,
        deadlines,
        entries,
        hosts,
    )
}

if __name__ == "__main__":
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    missed = 0
    for name in sys.argv[1:] or BENCHMARKS:
        for figure in BENCHMARKS[name]():
            print(
                f"{'ok    ' if figure.met else 'MISSED'} {figure.what}: {figure.result} (goal: {figure.goal})",
                flush=True,
            )
            missed += not figure.met
    sys.exit(1 if missed else 0)
