"""`python -m tests.faults.server [--seconds S] [--single-node]`. Exit 1 means that a promise was broken.

It runs in mount and process namespaces of its own. So the disk that it fills is a small private one, and
no process outlives it. That needs Linux, and root or user namespaces.
"""

import argparse
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.faults.server import promises, sites
from tests.faults.server.mishaps import Mishaps
from tests.faults.server.traffic import Traffic

DISK = "400m"
SPARE_SECONDS = 900  # for starting, the first round of mishaps and recovery, on a slow machine


def main():
    parser = argparse.ArgumentParser("python -m tests.faults.server", description=__doc__)
    parser.add_argument("--seconds", type=float, default=300, help="of random mishaps, after one of each")
    parser.add_argument("--devices", type=int, default=40)
    parser.add_argument("--replicas", type=int, default=2, help="of the API, the coordinator and the worker")
    parser.add_argument("--longest", type=float, default=8, help="seconds that one mishap may last")
    parser.add_argument("--single-node", action="store_true", help="`tinyship serve`, not docker-compose.yml")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--logs", type=Path, help="a folder in which to keep each process's output")
    options = parser.parse_args()
    if os.getpid() != 1:
        user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
        apart = ["unshare", *user, "--mount", "--ipc", "--pid", "--mount-proc", "--kill-child"]
        os.execvp("unshare", [*apart, sys.executable, "-m", __package__, *sys.argv[1:]])
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("The run took too long."))
    signal.alarm(int(options.seconds) + SPARE_SECONDS)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tinyship-faults-")))
        folder.chmod(0o755)
        (disk := folder / "disk").mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK}", "tmpfs", disk], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
        (logs := (options.logs or folder).resolve()).mkdir(parents=True, exist_ok=True)
        return run(options, disk, logs)


def run(options, disk, logs):
    print(f"Seed {options.seed}", flush=True)
    chance = random.Random(options.seed)
    site = (
        sites.SingleNode(disk, logs) if options.single_node else sites.Cluster(disk, logs, options.replicas)
    )
    with site, Traffic(site, options.devices, chance.getrandbits(32)) as traffic:
        mishaps = Mishaps(site, traffic, chance, options.longest)
        with traffic.flowing():
            for mishap in mishaps.possible:
                mishaps.suffer(mishap)
            deadline = time.monotonic() + options.seconds
            for overlapping in itertools.cycle((1, 2)):
                if time.monotonic() >= deadline:
                    break
                mishaps.suffer(*chance.sample(mishaps.possible, overlapping))
        broken = promises.check(site, traffic, mishaps, logs / "audit.jsonl")
        print(f"{mishaps.count} mishaps, {traffic.summary()}")
    return 1 if broken else 0


sys.exit(main())
