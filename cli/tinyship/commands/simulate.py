"""`tinyship simulate`"""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from tinyship.commands.remote import client
from tinyship.naming import release_name
from tinyship.output import emit, json_option, note, pairs

if TYPE_CHECKING:
    from tinyship.simulator import Fleet, SimulatedDevice
    from tinyship_device.runtime import Model

Releases = tuple[tuple[str, str], ...]
SHARE: dict[str, Any] = {"type": click.FloatRange(0, 1), "default": 0, "metavar": "SHARE"}
RELEASES: dict[str, Any] = {"type": release_name, "multiple": True, "metavar": "NAME@VERSION"}
INFERENCES = 10  # before each check-in


@click.command()
@click.option("--devices", type=click.IntRange(1, 20_000), default=10, show_default=True)
@click.option("--seconds", type=click.FloatRange(0), help="Stop after this long, and not only at Ctrl-C.")
@click.option("--profile", default="default", show_default=True)
@click.option(
    "--label", "labels", multiple=True, callback=pairs, metavar="K=V", help="Given to each of them."
)
@click.option("--prefix", help="What their ids start with.")
@click.option("--offline", **SHARE, help="The share, 0 to 1, that enrols and never checks in.")
@click.option("--flaky", **SHARE, help="The share that loses packets and power.")
@click.option("--failing", **SHARE, help="The share that fails every trial.")
@click.option("--fails-trial", **RELEASES, help="A release that fails its trial on every device.")
@click.option("--fails-later", **RELEASES, help="A release that passes its trial, then gives errors.")
@click.option("--seed", type=int, default=0, help="Decides which devices those are.")
@json_option
def command(
    devices: int,
    seconds: float | None,
    profile: str,
    labels: dict[str, str],
    fails_trial: Releases,
    fails_later: Releases,
    **options: Any,
) -> None:
    """Enrol and run real agents on simulated flash, and say what they run whenever that changes.

    They stay in the server's inventory, with the label simulated=yes, until they are retired.
    """
    from tinyship.simulator import Fleet
    from tinyship.simulator.device import infer_once

    def healthy(device: "SimulatedDevice", model: "Model") -> bool:
        return (model.name, model.version) not in fails_trial

    def work(device: "SimulatedDevice", model: "Model") -> None:
        for _ in range(INFERENCES):
            if (model.name, model.version) in fails_later:
                with suppress(ValueError):
                    model.infer(*[0] * (len(model.inputs) + 1))
            else:
                infer_once(device, model)

    server = client()
    token = server.create_enroll_token(profile=profile, labels={"simulated": "yes"} | labels, uses=devices)
    note(f"Enrolling {devices} devices.")
    with Fleet(server.url, token["token"], devices, health_check=healthy, workload=work, **options) as fleet:
        end, shown = time.monotonic() + (float("inf") if seconds is None else seconds), None
        with suppress(KeyboardInterrupt), fleet.running():
            while (left := end - time.monotonic()) > 0:
                shown = _show(fleet, shown)
                time.sleep(min(left, 1))
        _show(fleet, shown)


def _show(fleet: "Fleet", shown: str | None) -> str:
    running = {f"{model}@{version}": count for (model, version), count in sorted(fleet.census().items())}
    errors = [str(error) for device in fleet.devices if (error := device.error) and not device.flaky]
    cuts = sum(device.power_cuts for device in fleet.devices)
    text = ", ".join(f"{count} on {name}" for name, count in running.items()) or "no models yet"
    text = f"{len(fleet.devices)} devices: {text}" + (f"; {cuts} power cuts" if cuts else "")
    text += f"; {len(errors)} cannot sync: {errors[0]}" if errors else ""
    if text != shown:
        emit(
            {"devices": len(fleet.devices), "running": running, "power_cuts": cuts, "errors": len(errors)},
            text,
        )
    return text
