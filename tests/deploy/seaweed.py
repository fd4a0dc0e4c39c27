"""A real S3-compatible server, which checks signatures."""

import json
from contextlib import contextmanager
from pathlib import Path

import httpx2

from tests import needs, servers
from tests.deploy.processes import Process, listening_addresses

KEY, SECRET = "test-key", "test-secret"
BUCKET, PUBLIC_BUCKET = "private", "public"
PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


class Seaweed(Process):
    def __init__(self, folder):
        self.ports = {name: servers.free_port() for name in PORTS}
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.variables = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT": self.endpoint,
            "AWS_ALLOW_HTTP": "true",
        }
        identities = [
            {
                "name": "server",
                "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
                "actions": ["Admin", "Read", "Write"],
            },
            {"name": "anonymous", "actions": [f"Read:{PUBLIC_BUCKET}"]},
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        options = {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            **self.ports,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 16,
            "master.peers": "none",
            "volume.max": 32,
            "volume.minFreeSpace": "1MiB",
            "volume.preStopSeconds": 0,
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.port.iceberg": 0,
        }
        command = [needs.program("weed"), "server", *(f"-{name}={value}" for name, value in options.items())]
        super().__init__(command, folder / "log", cwd=folder, env={"HOME": str(folder)})

    def make_bucket(self, name):
        """Through the file server underneath, where a bucket is a folder."""
        try:
            made = httpx2.post(
                f"http://127.0.0.1:{self.ports['filer.port']}/buckets/{name}/", trust_env=False
            )
            httpx2.get(self.endpoint, trust_env=False)
        except httpx2.TransportError:
            return False
        return made.status_code in (201, 409)


@contextmanager
def running(folder):
    seaweed = Seaweed(folder)
    seaweed.start()
    try:
        for name in (BUCKET, PUBLIC_BUCKET):
            servers.until(lambda name=name: seaweed.make_bucket(name), pause=0.2)
        assert listening_addresses(seaweed.family()) == {"127.0.0.1"}
        yield seaweed
    finally:
        with seaweed.killed():
            for port in seaweed.ports.values():  # it has no option to put these elsewhere
                for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    socket.unlink()
