"""Every command, API route and Python call, against `tinyship serve`, on small inputs and on large ones.

Each remote command runs twice: as a process, and inside this one, where its use of `Client` and of each
route is timed without the start-up. The console has a benchmark of its own.
"""

import compileall
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, chdir, closing
from functools import partial
from pathlib import Path
from unittest import mock

import httpx2
from click.testing import CliRunner

import tinyship
import tinyship_device
from benchmarks import estate, measure, population
from benchmarks.stopwatch import Stopwatch, settle
from tests import servers
from tests.cli.test_help import commands
from tests.service.bench import V1
from tinyship.main import cli
from tinyship_device.cli import cli as device_cli
from tinyship_service.server import Server
from tinyship_service.settings import Settings

LOAD = "import sys; from tflite_micro import runtime; runtime.Interpreter.from_file(sys.argv[1])"
SETTINGS = {"TINYSHIP_POLL_SECONDS": "3600", "TINYSHIP_PRIVATE_WEBHOOKS": "true"}
IDLE_SECONDS = 3
KNOWN = {" ".join(each) for each in (*commands(cli, "tinyship"), *commands(device_cli, "tinyship-device"))}


class Operator:
    """Types commands. In turn 1 each is a process, and in turn 2 a call."""

    def __init__(self, watch: Stopwatch, client: tinyship.Client, turn: int) -> None:
        self.watch, self.client, self.turn = watch, client, turn

    def __call__(self, line: str, variant: str = "") -> dict:
        program, *words = shlex.split(line if line.startswith("tinyship") else f"tinyship {line}")
        name = max(
            (each for each in KNOWN if f"{program} {shlex.join(words)} ".startswith(f"{each} ")), key=len
        )
        with self.watch.timing("Commands" if self.turn == 1 else "Calls", f"{name} {variant}".strip()):
            printed = (self._spawn if self.turn == 1 else self._call)(program, [*words, "--json"])
        return json.loads(printed.splitlines()[-1]) if printed else {}

    def _spawn(self, program: str, words: list[str]) -> str:
        command = [servers.PROGRAMS / program, *words]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, (words, done.stdout, done.stderr)
        return done.stdout

    def _call(self, program: str, words: list[str]) -> str:
        done = CliRunner().invoke(cli if program == "tinyship" else device_cli, words, catch_exceptions=False)
        assert done.exit_code == 0, (words, done.output)
        return done.stdout


def releases(run: Operator, n: int) -> None:
    dense = run(f"publish dense1.tflite --name dense --version {n}")
    if n == 1:
        with run.watch.timing("Background", "Compress a new release"):
            servers.until(lambda: all(each["size"] for each in run.client.release(dense["id"])["transfers"]))
    run("release list")
    run(f"release show dense@{n}")
    run(f"release export dense@{n} --output dense{n}.zip")
    run(f"profile add npu{n}.toml")
    run("profile list")
    run(f"profile show npu{n}")
    with run.watch.paused():
        run.client.publish("npu.tflite", "npu", str(n), f"npu{n}")
    run(f"release approve npu@{n} --yes")
    run(f"release revoke npu@{n} --yes")
    run("eval set gesture set.npz --min-accuracy 0.5")
    run(f"publish gesture.tflite --name gesture --version scored{n}", "with an evaluation set")
    run("eval list")
    run("eval remove gesture --yes")


def devices(run: Operator, n: int) -> None:
    device = population.name(n)
    token = run(f"enroll-token create --label desk={n}")
    run(f"tinyship-device enroll --dir desk{n} --token {token['token']} --id desk{n}")
    run("enroll-token list")
    run(f"enroll-token revoke {token['id']} --yes")
    run(f"device pin desk{n} dense@{n}")
    run(f"tinyship-device sync --dir desk{n}", "with an update")
    run(f"tinyship-device sync --dir desk{n}")
    assert run(f"tinyship-device status --dir desk{n}")["models"]["dense"]["state"] == "confirmed"
    run(f"device unpin desk{n}")
    run("device summary")
    run("device list --limit 10000", "--limit 10000")
    run("device list --label ring=lab", "--label")
    run(f"device show {device}")
    run(f"device label {device} owner=qa")
    run(f"device label --csv labels{n}.csv", "--csv")
    with run.watch.timing("Background", "Log a label sheet"):
        servers.until(lambda: not run.client.checkpoint(wait=0)["pending"], pause=0.2)
        settle()
    run("device release --all --yes")
    run(f"device retire {device} --yes")


def rollouts(run: Operator, n: int) -> None:
    start = f"rollout start gesture@next{n} --stages 20,100 --soak 0 --approve 100"
    run(f"{start} --dry-run", "--dry-run")
    number = run(start)["id"]
    with closing(Server(Settings(data=Path("data")))) as server:
        population.move(server, number, 0.2)
    with run.watch.paused():
        servers.until(lambda: next(run.client.rollouts(1))["awaiting"], pause=0.2)
    settle()
    run.client.rollout_history(number)
    run("rollout list")
    for action in ("show", "approve", "pause", "resume", "rollback --yes"):
        run(f"rollout {action} {number}")
    run(f"rollout watch {n}")  # one that has ended
    settle()


def oversight(run: Operator, n: int) -> None:
    run("audit list --limit 10000", "--limit 10000")
    run("audit trace gesture@next1", "MODEL")
    run(f"audit trace --device desk{n}", "--device")
    run(f"audit export audit{n}.log")
    run.client.inclusion_proof(5)
    run.client.consistency_proof(5)
    run(f"token create ci{n} --role publisher")
    run("token list")
    run(f"token revoke ci{n} --yes")
    run(f"webhook add chat {run.client.url}/healthz")
    run("webhook list")
    run("webhook remove chat --yes")
    run("console")
    run("keys list")
    run(f"keys root-pub root{n}.pub")
    run("keys rotate release --root root.pem --yes")
    run(f"keys rotate director --out next{n}.json", "--out")
    run(f"keys sign next{n}.json --root root.pem --yes")
    run(f"keys import next{n}.json")
    director = next(k for k in run.client.keys()["keys"] if k["role"] == "director" and not k["dropped_in"])
    run(f"keys revoke {director['id']} --root root.pem --yes")
    run(f"tinyship-device sync --dir desk{n}", "after a rotation")
    admin = {"Authorization": f"Bearer {os.environ['TINYSHIP_TOKEN']}"}
    with httpx2.Client(base_url=f"{run.client.url}/", headers=admin) as http:
        for path in ("/healthz", "/readyz", "/metrics"):
            with http.stream("GET", path) as response:
                response.raise_for_status().read()


def alone(run: Operator) -> None:
    """The commands that need no server."""
    run("check dense1.tflite --static", "--static")
    run("check dense1.tflite")
    run("check gesture.tflite --eval set.npz --min-accuracy 0.5", "--eval")
    run("profile derive dense1.tflite --name derived --model dense --output derived.toml")
    run("delta make dense1.tflite dense2.tflite dense.patch")
    run("delta apply dense1.tflite dense.patch patched.tflite")
    run("audit verify audit1.log --root data/root.pub")
    run("keys new-root spare.pem")
    run("tinyship-device install --dir factory dense1.zip")
    run("backup backup.zip --data data")
    run("restore backup.zip --data restored --yes")


def python(watch: Stopwatch) -> None:
    timing = partial(watch.timing, "Python")
    tinyship.check(V1)  # starts the sandbox, which stays
    with timing("check(static=True)"):
        assert tinyship.check("dense1.tflite", static=True).passed
    with timing("check()"):
        assert tinyship.check("dense1.tflite").passed
    with ExitStack() as stack:
        with timing("Client()"):
            client = stack.enter_context(tinyship.Client())
        with timing("Client.releases(), all"):
            assert list(client.releases())
        with timing("Agent() and its boot"):
            agent = stack.enter_context(tinyship_device.Agent("desk2", background=False))
        agent.sync()
        with timing("Agent.sync(), idle"):
            agent.sync()
    command = [servers.PROGRAMS / "tinyship-device", "run", "--dir", "desk2", "--json"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as process,
        watch.timing("Commands", "tinyship-device run to its boot, and its stop"),
    ):
        assert process.stdout.readline()
        process.terminate()
        process.wait()


def tour(size: estate.Size) -> Stopwatch:
    watch = Stopwatch()
    with tempfile.TemporaryDirectory() as folder, chdir(folder), ExitStack() as stack:
        estate.write_files(Path(folder), size)
        estate.write_history(Path(folder), size)
        with watch.timing("Commands", "tinyship serve to its first signed release"):
            live = stack.enter_context(servers.serve(Path(folder, "data"), **SETTINGS))
            client = stack.enter_context(tinyship.Client(live.url, live.token))
            assert client.publish(V1, "first", "1")["status"] == "signed"
        with watch.timing("Background", "Finish loading the fleet"):
            settle()
        stack.enter_context(mock.patch.dict(os.environ, TINYSHIP_URL=live.url, TINYSHIP_TOKEN=live.token))
        stack.enter_context(watch.routes(httpx2.get(f"{live.url}/openapi.json").json()["paths"]))
        run = Operator(watch, client, 1)
        run("keys take-root root.pem --data data")
        for turn in (1, 2):
            for errands in (releases, rollouts, devices, oversight):
                errands(Operator(watch, client, turn), turn)
        with watch.paused():
            python(watch)
            alone(run)
        with watch.timing("Background", f"{IDLE_SECONDS} s of an idle server"):
            time.sleep(IDLE_SECONDS)
        run("simulate --devices 20 --seconds 0")
        with watch.timing("Commands", "tinyship serve to its stop"):
            live.process.terminate()
            live.process.wait()
    return watch


def start_up() -> None:
    def command(*words: object) -> partial:
        return partial(subprocess.run, words, check=True, capture_output=True)

    with tempfile.TemporaryDirectory() as folder:
        (model := Path(folder, "small.tflite")).write_bytes(V1)
        contenders = {
            "python -c pass": command(sys.executable, "-c", "pass"),
            "tinyship --help": command(servers.PROGRAMS / "tinyship", "--help"),
            "tinyship rollout start --help": command(servers.PROGRAMS / "tinyship", "rollout", "start", "-h"),
            "tinyship-device --help": command(servers.PROGRAMS / "tinyship-device", "--help"),
            "tinyship check --static": command(servers.PROGRAMS / "tinyship", "check", "--static", model),
            "A script that loads it in TFLM": command(sys.executable, "-c", LOAD, model),
        }
        seconds = measure.medians(list(contenders.values()), 5)
    rows = ([name, f"{1e3 * each:.0f}"] for name, each in zip(contenders, seconds, strict=True))
    measure.table("Start-up, median of 5", ["Command", "ms"], rows)
    measure.target("`check --static` over a load in TFLM", seconds[-2] / seconds[-1], at_most=2)


def main() -> None:
    # As an installation has it: with bytecode, and with nothing of the caller's server.
    for package in Path(__file__).parents[1].glob("*/tinyship*/"):
        compileall.compile_dir(package, quiet=1)
    with mock.patch.dict(os.environ, servers.clean_environment(), clear=True):
        start_up()
        small, large = tour(estate.SMALL), tour(estate.LARGE)
        with small.timing("Commands", "tinyship demo"):
            assert servers.run("tinyship", "demo").returncode == 0
    print(f"\nSmall: {estate.SMALL}. Large: {estate.LARGE}.")
    small.report(large)
    timed = small.names("Commands")
    missed = [each for each in KNOWN if not any(f"{name} ".startswith(f"{each} ") for name in timed)]
    missed += small.routes_missed
    measure.target(f"Commands and routes that were not timed {missed or ''}".strip(), len(missed), at_most=0)


if __name__ == "__main__":
    main()
