"""`python -m tests.stored.make`: keep what this version writes, for every later version to open.

Run it once for each release, and never change the file of an earlier one.
"""

import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests import servers
from tests.needs import DEMO_MODELS
from tinyship import Client

HERE = Path(__file__).parent
NOTICE = "Every key, token and secret here was made for a test and is public. Never use one.\n"


def device(live, folder, *arguments):
    done = servers.run("tinyship-device", *arguments, "--dir", folder, "--json", TINYSHIP_URL=live.url)
    assert done.returncode == 0, done.stderr
    return done.stdout


def deliver(live, client, folder, kind, number):
    """Publish a model, and roll it out to the device in `folder`."""
    release = client.publish(DEMO_MODELS / f"gesture-{kind}.tflite", "gesture", number)
    servers.until(lambda: all(each["size"] for each in client.release(release["id"])["transfers"]))
    rollout = client.start_rollout(f"gesture@{number}", stages=[100])
    servers.until(lambda: release["sha256"] in device(live, folder, "sync"))
    servers.until(lambda: client.rollout(rollout["id"])["state"] == "complete")


def make(folder):
    """Two releases with a patch, two trust versions, and a device with a model in each bank."""
    with servers.serve(folder / "data") as live, Client(live.url, live.token) as client:
        live.json("keys", "take-root", folder / "root.pem", "--data", live.data)
        client.set_evaluation("gesture", DEMO_MODELS / "gesture-eval.npz", min_accuracy=0.8)
        token = client.create_enroll_token(labels={"site": "lab"})["token"]
        device(live, folder / "device", "enroll", "--id", "stored", "--token", token)
        deliver(live, client, folder / "device", "v1", "1")
        live.json("keys", "rotate", "release", "director", "log", "--root", folder / "root.pem", "--yes")
        client.publish(DEMO_MODELS / "gesture-bad.tflite", "gesture", "2")
        deliver(live, client, folder / "device", "v2", "2")
        client.export_audit(folder / "audit.jsonl")
        live.json("backup", folder / "backup.zip", "--data", live.data)
    shutil.rmtree(folder / "data" / "broker")
    (folder / "NOTICE").write_text(NOTICE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        make(Path(name))
        print(shutil.make_archive(HERE / f"{version('tinyship')}-throwaway-keys", "zip", name))
