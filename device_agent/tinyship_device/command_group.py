"""The root of both commands, `tinyship-device` and `tinyship`."""

import os
import sys
from typing import Any

import click


class CommandGroup(click.Group):
    """Click exits 1 at Ctrl-C and at a closed pipe, and a script would take that for the answer "no"."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it as it exits
        raise click.exceptions.Exit(2)
