import subprocess
import sys

from tests import needs


def test_each_mishap_once_breaks_no_promise(tmp_path):
    for program in ("caddy", "docker-compose", "mount", "postgres", "redis-server", "unshare"):
        needs.program(program)
    short = ["--seconds", "0", "--longest", "1", "--devices", "4", "--replicas", "1", "--seed", "1"]
    command = [sys.executable, "-m", "tests.faults.server", *short, "--logs", tmp_path]
    done = subprocess.run(command, cwd=needs.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("\nkept ") == 9
