"""`python -m benchmarks [NAME...]`: every comparison, each in a process of its own."""

import subprocess
import sys

NAMES = ("gate", "publish", "agent", "fleet", "audit", "deltas", "console", "everywhere")

failed = []
for name in sys.argv[1:] or NAMES:
    print(f"\n## {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"Did not finish: {', '.join(failed)}" if failed else 0)
