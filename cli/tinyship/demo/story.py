"""The demo's scenes, in order. Each uses the same client and agent that users do."""

from pathlib import Path
from typing import Any

from tinyship.client import Client
from tinyship.client.connection import Json
from tinyship.demo.narrator import Narrator, expect
from tinyship.demo.wearables import MODEL, MODELS, inferring, wear
from tinyship.simulator import Fleet
from tinyship_device.runtime import installed
from tinyship_protocol.documents import Runtime
from tinyship_protocol.log import verification
from tinyship_protocol.log.roots import Roots

GUARD = "shake_rate<=2x,samples=40"


def _model(name: str) -> bytes:
    return (MODELS / f"gesture-{name}.tflite").read_bytes()


class Story:
    def __init__(self, client: Client, narrator: Narrator, devices: int) -> None:
        self._client, self._tell = client, narrator
        self._profile = "default"
        if Runtime.TFLM not in installed():
            self._profile = client.add_profile(b'name = "litert"\nruntime = "litert"')["name"]
            narrator.say("TensorFlow Lite Micro has no wheel for this machine, so the devices run LiteRT.")
        token = client.create_enroll_token(self._profile, uses=devices)["token"]
        self.fleet = Fleet(client.url, token, devices, prefix="watch", workload=wear)
        narrator.result(
            "enrolled", f"{devices} devices enrolled: real agents, on simulated flash.", devices=devices
        )

    def refuse_bad_models(self) -> None:
        self._tell.scene("The gate refuses models that would break a device")
        good = _model("v1")
        for kind, data in {"corrupt": good[: len(good) * 2 // 3], "hybrid": _model("hybrid")}.items():
            release = self._client.publish(data, MODEL, "1")
            expect(release["status"] == "rejected", f"the {kind} model is {release['status']}")
            finding = next(each for each in release["findings"] if each["severity"] == "error")
            self._tell.result(kind, f"A {kind} model is refused: {finding['code']}.", finding=finding)
            self._tell.say(f"{finding['message']} {finding['fix']}", "dim")

    def ship_version_1(self) -> None:
        self._tell.scene("Version 1 is tested, signed and rolled out")
        self._publish("v1", "1")
        self._roll_out("1", "complete", stages=[100])
        self._await_version("1")
        self._tell.result("version-1", f"Confirmed on every device. {self._census()}.")

    def swap_to_version_2(self) -> None:
        self._tell.scene("Version 2 replaces it while the devices keep inferring")
        release = self._publish("v2", "2")
        self._tell.until(
            lambda: all(each["size"] for each in self._client.release(release["id"])["transfers"]),
            lambda: "building a patch",
        )
        patch = min(each["size"] for each in self._client.release(release["id"])["transfers"])
        self._tell.say(f"Each device fetches a patch of {patch:,} bytes, for a model of {release['size']:,}.")
        sleeper, *awake = self.fleet.devices
        sleeper.online = False
        with inferring(awake) as counts:
            # It completes once the sleeper is back. Waiting here would last until that counts as silent.
            self._client.start_rollout(f"{MODEL}@2", stages=[100])
            self._await_version("2")
        expect(not counts["errors"], f"{counts['errors']} inferences failed during the swap")
        self._tell.result(
            "version-2",
            f"{counts['answers']:,} inferences ran meanwhile, and none failed. {sleeper.id} was offline.",
            answers=counts["answers"],
        )

    def cut_power(self) -> None:
        device = self.fleet.devices[0]
        self._tell.scene(f"{device.id} returns, and loses power while it writes the update")
        device.cut_power(after=2)
        device.online = True
        device.sync()
        survived = device.versions.get(MODEL)
        expect((device.power_cuts, survived) == (1, "1"), f"after the cut it runs version {survived}")
        self._tell.result("power-cut", "It boots version 1 from the bank that was not touched.")
        self._await_version("2")
        self._await_rollout(next(self._client.rollouts(1))["id"], "complete")
        self._tell.result("recovered", f"It then finishes the update. {self._census()}.")

    def undo_version_3(self) -> None:
        self._tell.scene("Version 3 is a valid model that takes rest for shaking")
        self._publish("bad", "3")
        self._tell.say(f"Its rollout has a guard on the application's own metric: {GUARD}")
        rollout = self._roll_out("3", "rolled_back", stages=[25, 100], guards=[GUARD])
        self._tell.say(rollout["reason"], "dim")
        self._await_version("2")
        self._tell.result("rolled-back", f"It was undone with no operator. {self._census()}.")

    def verify_log(self, data: Path) -> None:
        self._tell.scene("An outsider checks the audit log, with only the root public key")
        self._client.export_audit(export := data / "audit.log")
        with export.open("rb") as lines:
            log = verification.verify(lines, Roots.parse((data / "root.pub").read_bytes()))
        text = (
            f"All {log.size} entries verify, and each of {log.releases} signed releases has a passing report."
        )
        self._tell.result("audit", text, entries=log.size)

    def leave_a_decision(self) -> None:
        self._tell.scene("Your turn: a rollout waits for approval after its first stage")
        self._publish("v2", "4")
        self._client.start_rollout(f"{MODEL}@4", stages=[50, 100], soak=5, approvals=[100], guards=[GUARD])

    def _publish(self, file: str, version: str) -> Json:
        release = self._client.publish(_model(file), MODEL, version, self._profile)
        expect(release["status"] == "signed", f"version {version} is {release['status']}")
        runtime = release["report"]["smoke"]["runtime"].upper()
        self._tell.say(
            f"{MODEL}@{version} ran on {runtime}, and is signed as log entry {release['log_index']}."
        )
        return release

    def _roll_out(self, version: str, end: str, **terms: Any) -> Json:
        return self._await_rollout(self._client.start_rollout(f"{MODEL}@{version}", **terms)["id"], end)

    def _await_rollout(self, number: int, end: str) -> Json:
        with self.fleet.running():
            self._tell.until(lambda: self._client.rollout(number)["state"] != "running", self._census)
        rollout = self._client.rollout(number)
        expect(rollout["state"] == end, f"the rollout is {rollout['state']}: {rollout['reason']}")
        return rollout

    def _await_version(self, version: str) -> None:
        online = [device for device in self.fleet.devices if device.online]
        with self.fleet.running():
            self._tell.until(lambda: all(d.versions.get(MODEL) == version for d in online), self._census)

    def _census(self) -> str:
        running = sorted(self.fleet.census().items())
        return (
            ", ".join(f"{count} on version {version}" for (_, version), count in running)
            or "none runs it yet"
        )
