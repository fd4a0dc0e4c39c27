"""The `tinyship-device` command. What is heavy is imported only by the subcommands that need it."""

import json
import os
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tinyship_device.command_group import CommandGroup
from tinyship_device.errors import DeviceError
from tinyship_protocol.failures import Failure, ProtocolError, describe

if TYPE_CHECKING:
    from tinyship_device.agent import Agent

F = TypeVar("F", bound=Callable[..., None])
NOT_LOADED = describe(Failure.LOAD_FAILED)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _options(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _remember_json(context: click.Context, parameter: click.Parameter, value: bool) -> None:
    context.meta["json"] = context.meta.get("json") or value


def _version(context: click.Context, parameter: click.Parameter, asked: bool) -> None:
    if asked:
        from importlib.metadata import distributions

        package, *_ = *distributions(name="tinyship-device"), *distributions(name="tinyship")  # both hold it
        click.echo(f"tinyship-device, version {package.version}")
        context.exit()


def _commands(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    commands = {}
    for text in texts:
        model, _, line = text.partition("=")
        with suppress(ValueError):
            commands[model.strip()] = shlex.split(line)
        if not commands.get(model.strip()):
            raise click.BadParameter(f"{text!r} is not MODEL=COMMAND, as in 'wakeword=/opt/listen {{path}}'")
    return commands


json_option = click.option(
    "--json", is_flag=True, expose_value=False, callback=_remember_json, help="Print one JSON object a line."
)
dir_option = click.option(
    "--dir",
    "directory",
    required=True,
    envvar="TINYSHIP_DEVICE_DIR",
    show_envvar=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The device's folder.",
)
mtd_option = click.option("--mtd", metavar="DEVICE", help="Keep the banks on this NOR flash, as /dev/mtd3.")
profile_option = click.option("--profile", metavar="NAME", help="The profile of this firmware, if it is new.")
program_option = click.option(
    "--program",
    "programs",
    multiple=True,
    metavar="MODEL=COMMAND",
    callback=_commands,
    help="Let a program run this model. {path} stands for the bank, {size} for the model's length.",
)
health_option = click.option(
    "--health",
    multiple=True,
    metavar="MODEL=COMMAND",
    callback=_commands,
    help="A command that exits 0 once that program is well.",
)


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_version,
    help="Show the version and exit.",
)
@json_option
def cli() -> None:
    """Keep this device's models up to date.

    Exit 0 is success, 1 is "no" (not verified, refused, reverted), and 2 is wrong usage or a failure.
    """


@cli.command()
@dir_option
@click.option("--url", required=True, envvar="TINYSHIP_URL", show_envvar=True, help="The server's address.")
@click.option(
    "--token",
    required=True,
    envvar="TINYSHIP_ENROLL_TOKEN",
    show_envvar=True,
    help="From `tinyship enroll-token create`.",
)
@click.option("--id", "device", required=True, help="This device's name in the fleet.")
@click.option("--ca", type=FILE, help="Trust only this CA (PEM) for the server.")
@click.option("--allow-http", is_flag=True, help="Allow plain HTTP beyond loopback.")
@click.option(
    "--runtime",
    type=click.Choice(["tflm", "litert"], case_sensitive=False),
    help="The runtime that an external program brings.",
)
@mtd_option
@click.option("--wipe", is_flag=True, help="Forget every model, floor and key first.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before wiping.")
@json_option
def enroll(
    directory: Path,
    url: str,
    token: str,
    device: str,
    ca: Path | None,
    allow_http: bool,
    runtime: str | None,
    mtd: str | None,
    wipe: bool,
    yes: bool,
) -> None:
    """Join a fleet. Safe to repeat."""
    from tinyship_device import enrolment
    from tinyship_device.folder import Folder, Settings
    from tinyship_device.runtime import installed
    from tinyship_device.transport import HttpTransport
    from tinyship_protocol.documents import Runtime

    if wipe and not yes:
        if not sys.stdin.isatty():
            raise DeviceError("--wipe erases this device's models: add --yes to go ahead")
        click.confirm("Erase this device's models?", abort=True, err=True)
    folder = Folder(directory)
    pem = ca.read_text("utf-8-sig", "replace") if ca else None
    settings = Settings(url.strip(), pem, allow_http, mtd or folder.settings(Settings()).mtd)
    transport = HttpTransport(url.strip(), pem, allow_http)
    runtimes = [Runtime[runtime.upper()]] if runtime else installed()
    folder.create()
    with folder.storage(settings) as storage:
        former = storage.identity.device
        profile = enrolment.enroll(storage, transport, token, device, runtimes, wipe)
        folder.save(settings)
    if former not in (None, device):
        _note(
            f"This folder was {former}, which rollouts still count until `tinyship device retire {former}`."
        )
    _emit(
        {"id": device, "profile": profile.name, "runtime": profile.runtime.name.lower()},
        f"Enrolled {device} with profile {profile.name}. Next: tinyship-device run --dir {directory}",
    )


@cli.command()
@_options(dir_option, profile_option, program_option, health_option, json_option)
def sync(**options: Any) -> None:
    """Boot, check in, carry out orders, report, and exit."""
    with _agent(**options, background=False) as agent:
        synced = agent.sync()
        _show(found := agent.status())
    _name_idle(options["programs"], found)
    down = any(model["fault"] == NOT_LOADED for model in found["models"].values())
    sys.exit(1 if down or any(order.failure for order in synced.orders.values()) else 0)


@cli.command()
@_options(dir_option, profile_option, program_option, health_option, json_option)
def run(**options: Any) -> None:
    """Boot, then keep checking in until stopped."""
    context = click.get_current_context()

    def show(_: object = None) -> None:
        with context.scope(cleanup=False):
            _show(agent.status())

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    agent = _agent(**options, on_swap=show)
    with suppress(KeyboardInterrupt), agent:
        show()
        _name_idle(options["programs"], agent.status())
        while True:
            time.sleep(1)  # not signal.pause(), which sleeps on when another thread gets the signal


@cli.command()
@_options(dir_option, profile_option, mtd_option, json_option)
@click.argument("bundle", type=FILE)
def install(directory: Path, profile: str | None, mtd: str | None, bundle: Path) -> None:
    """Put a signed release into an empty slot, with no server.

    BUNDLE comes from `tinyship release export`. Where this Python lacks its runtime, the release stays on
    trial until the agent's next start.
    """
    from dataclasses import replace

    from tinyship_device import factory
    from tinyship_device.agent import Agent
    from tinyship_device.folder import Folder, Settings
    from tinyship_device.runtime import installed

    folder = Folder(directory)
    settings = folder.settings(Settings())
    settings = replace(settings, mtd=mtd or settings.mtd)
    folder.create()
    with folder.storage(settings) as storage:
        release = factory.install(storage, bundle.read_bytes(), profile)
        folder.save(settings)
    agent = Agent(directory, background=False)
    if release.runtime in installed():
        with agent:
            pass
    _show(found := agent.status())
    if found["models"][release.model]["state"] == "empty":
        _note(f"{release.model} {release.version} failed its trial on this device.")
        sys.exit(1)


@cli.command()
@_options(dir_option, json_option)
def status(directory: Path) -> None:
    """Describe each model's active bank. Writes nothing."""
    from tinyship_device.folder import Folder

    _show(Folder(directory).status())


def _agent(programs: Mapping[str, list[str]], health: Mapping[str, list[str]], **options: Any) -> "Agent":
    import logging

    from tinyship_device.agent import Agent
    from tinyship_device.runtime import Program

    if strays := health.keys() - programs.keys():
        raise click.UsageError(f"--health names {', '.join(sorted(strays))}, which no --program runs")
    logging.basicConfig(format="%(message)s")
    return Agent(programs={name: Program(programs[name], health.get(name)) for name in programs}, **options)


def _name_idle(programs: Iterable[str], found: Mapping[str, Any]) -> None:
    for name in programs:
        if name not in found["models"]:
            _note(f"This device has no model {name}, so that program waits until one arrives.")


def _show(found: Mapping[str, Any]) -> None:
    lines = [f"Device {found['id'] or '(not enrolled)'}, profile {found['profile']}"]
    for name, model in found["models"].items():
        if model["state"] == "empty":
            lines.append(f"{name}: empty")
        else:
            where = f" ({model['path']})" if model["path"] else ""
            lines.append(f"{name}: {model['version']}, {model['state']} in bank {model['bank']}{where}")
        if spare := model["spare"]:
            lines.append(f"  spare: {', '.join(filter(None, [spare['version'], spare['state']]))}")
        if (order := model["order"]) and order["failure"]:
            lines.append(f"  last order: {order['phase']}: {order['detail'] or order['failure']}")
        if model["fault"] == NOT_LOADED:
            lines.append(
                "  not running: it did not load, or its program did not start. The agent's log says why."
            )
        elif model["fault"] == describe(Failure.WRONG_PROFILE):
            lines.append(f"  not running: it is not signed for {found['profile']}, the last --profile given.")
        elif model["fault"]:
            lines.append(f"  fault: {model['fault']}")
    _emit(found, "\n".join(lines if found["models"] else [*lines, "No models yet."]))


def _emit(record: Mapping[str, Any], text: str) -> None:
    click.echo(json.dumps(record) if click.get_current_context().meta.get("json") else text)


def _note(text: str) -> None:
    click.echo(text, err=True)


def main() -> None:
    try:
        cli(prog_name="tinyship-device")
    except Exception as error:
        if os.environ.get("TINYSHIP_TRACEBACK"):
            raise
        if isinstance(error, DeviceError | ProtocolError | OSError):
            _note(f"Error: {error}")
        else:
            _note(f"Error: unexpected {error!r}. Set TINYSHIP_TRACEBACK=1 to see where.")
        sys.exit(1 if isinstance(error, ProtocolError) else 2)
