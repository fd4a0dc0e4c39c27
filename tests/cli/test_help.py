import importlib.metadata
import subprocess
import sys

import click
import pytest

from tests.servers import run
from tinyship.main import cli
from tinyship_device.cli import cli as device_cli

# One process asks for every page in turn, then names the packages beyond Python's own that it imported.
IMPORTS = """
import importlib, sys
before = set(sys.modules)
cli = importlib.import_module(sys.argv[1]).cli
for line in sys.argv[2:]:
    assert cli([*line.split(), "--help"], standalone_mode=False) == 0
print(*{name.partition(".")[0] for name in sys.modules.keys() - before}, file=sys.stderr)
"""
SLOW_IN_THE_STANDARD_LIBRARY = {"asyncio", "email", "http", "sqlite3", "ssl"}


def commands(command, *path):
    """The words that name each command below this one."""
    if not isinstance(command, click.Group):
        return [path]
    context = click.Context(command)
    below = {name: command.get_command(context, name) for name in command.list_commands(context)}
    return [words for name, each in below.items() for words in commands(each, *path, name)]


@pytest.mark.parametrize(
    ("module", "group", "own"),
    [
        (
            "tinyship.main",
            cli,
            {"tinyship", "tinyship_device", "tinyship_gate", "tinyship_protocol", "tinyship_service"},
        ),
        ("tinyship_device.cli", device_cli, {"tinyship_device", "tinyship_protocol"}),
    ],
)
def test_no_help_imports_anything_heavy(module, group, own):
    lines = sorted({" ".join(words[:n]) for words in commands(group) for n in range(len(words) + 1)})
    done = subprocess.run([sys.executable, "-c", IMPORTS, module, *lines], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("Usage:")) == (0, len(lines)), done.stderr
    light = sys.stdlib_module_names - SLOW_IN_THE_STANDARD_LIBRARY
    assert set(done.stderr.split()) - light == {"click", *own}


def test_a_mistyped_command_gets_a_suggestion():
    done = run("tinyship", "chek")
    assert (done.returncode, "Did you mean 'check'?" in done.stderr) == (2, True)


def test_both_commands_tell_the_same_version():
    (version,) = {run(name, "--version").stdout.split()[-1] for name in ("tinyship", "tinyship-device")}
    assert version == importlib.metadata.version("tinyship")
