"""What goes wrong. Each mishap is a block, and lasts as long as that."""

import errno
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple

import redis

from tests import servers
from tests.deploy.processes import send
from tests.faults.server.traffic import MODEL

# Devices must notice none of these.
BEHIND_THE_API = ("coordinator", "worker", "redis")


class Mishap(NamedTuple):
    name: str
    block: object
    spares_devices: bool


class Mishaps:
    def __init__(self, site, traffic, chance, longest):
        self._site, self._traffic, self._chance, self._longest = site, traffic, chance, longest
        self.count, self.missed_check_ins = 0, []
        self.possible = [
            *(Mishap(f"kill {p}", partial(site.killed, p, chance), p in BEHIND_THE_API) for p in site.parts),
            *(
                Mishap(f"freeze {p}", partial(self._freeze, p), p in ("worker", "redis"))
                for p in site.parts
                if p in ("coordinator", "worker", "redis", "postgres")
            ),
            Mishap("kill a worker's child", self._kill_child, True),
            Mishap("wipe the broker", self._wipe_broker, True),
            Mishap("fill the disk", self._fill_disk, False),
            Mishap("corrupt blobs", self._corrupt_blobs, False),
        ]

    def suffer(self, *mishaps):
        """These at once, with an upload just before and one during, and then wait for the API."""
        names, traffic = " and ".join(mishap.name for mishap in mishaps), self._traffic
        seconds = self._chance.uniform(0.2, 1) * self._longest
        print(f"{time.strftime('%X')} {names}, for {seconds:.1f} s", flush=True)
        self.count += len(mishaps)
        with traffic.tolerating():
            traffic.upload("v2")
        # A request to something frozen lasts until it thaws, so the end comes from another thread.
        with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
            for mishap in sorted(mishaps, key=self.possible.index, reverse=True):
                stack.enter_context(mishap.block())
            ends, upload = time.monotonic() + seconds, pool.submit(self._upload)
            while True:
                if all(mishap.spares_devices for mishap in mishaps) and not traffic.checks_in():
                    self.missed_check_ins.append(f"{names}: {traffic.probe.error}")
                if time.monotonic() >= ends:
                    break
                time.sleep(0.2)
        upload.result()
        if not all(mishap.spares_devices for mishap in mishaps):
            self._site.wait_until_serving()
            servers.until(traffic.checks_in, pause=0.3)

    def _upload(self):
        with self._traffic.tolerating():
            self._traffic.upload("v2")

    @contextmanager
    def _freeze(self, part):
        """It answers nothing and closes nothing, like a machine that has lost its network."""
        frozen = [process for family in self._site.processes(part) for process in family]
        send(frozen, signal.SIGSTOP)
        try:
            yield
        finally:
            send(frozen, signal.SIGCONT)

    @contextmanager
    def _kill_child(self):
        """A pool process or a sandbox, as the kernel does when memory runs out."""
        if children := [child for family in self._site.processes("worker") for child in family[1:]]:
            send([self._chance.choice(children)], signal.SIGKILL)
        yield

    @contextmanager
    def _wipe_broker(self):
        with suppress(redis.ConnectionError):  # it is starting, and so is empty
            self._site.wipe_broker()
        yield

    @contextmanager
    def _fill_disk(self):
        ballast = self._site.disk / "ballast"
        try:
            with ballast.open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(2**20))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        try:
            yield
        finally:
            ballast.unlink()

    @contextmanager
    def _corrupt_blobs(self):
        """Of an upload that is still checking, and of a release that is then rolled out, with its patches."""
        traffic, blobs = self._traffic, self._site.blobs
        victims = []
        with traffic.tolerating():
            victims.append(traffic.upload("v2"))
            self._damage(victims[0])
            (signed,) = traffic.client.releases(1, status="signed")
            victims.append(next(upload for upload in traffic.uploads if upload.sha256 == signed["sha256"]))
            self._damage(victims[1])
            models = {upload.sha256 for upload in traffic.uploads}
            patches = [path for path in blobs.glob("?" * 64) if path.name not in models and is_patch(path)]
            for path in sorted(patches, key=lambda path: path.stat().st_mtime)[-4:]:
                self._flip(path)
            traffic.client.start_rollout(f"{MODEL}@{signed['version']}", stages=[100])
        yield

    def _damage(self, upload):
        upload.corrupted = True
        self._flip(self._site.blobs / upload.sha256)

    def _flip(self, path):
        data = bytearray(path.read_bytes())
        data[self._chance.randrange(len(data))] ^= 0xFF
        with path.open("r+b") as file:
            file.write(data)


def is_patch(path):
    with path.open("rb") as file:
        return file.read(2) != b"PK"  # the evaluation set
