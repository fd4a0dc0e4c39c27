"""`tinyship demo`"""

import shlex
import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click

from tinyship.output import emit, json_option


@click.command()
@click.option("--devices", type=click.IntRange(2, 1000), default=6, show_default=True)
@click.option(
    "--keep", is_flag=True, help="Leave the server, its console and the fleet running until Ctrl-C."
)
@json_option
def command(devices: int, keep: bool) -> None:
    """See the whole product at work, on loopback and in a temporary folder."""
    from tinyship.demo.narrator import Narrator
    from tinyship.demo.server import serving
    from tinyship.demo.story import Story

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    narrator = Narrator()
    narrator.scene("A server starts, with new keys")
    with tempfile.TemporaryDirectory(prefix="tinyship-demo-") as folder, serving(Path(folder)) as client:
        story = Story(client, narrator, devices)
        with story.fleet:
            story.refuse_bad_models()
            story.ship_version_1()
            story.swap_to_version_2()
            story.cut_power()
            story.undo_version_3()
            story.verify_log(Path(folder))
            if not keep:
                emit(
                    {"step": "done", "url": client.url},
                    f"\nThe console was at {client.url}. To look around in it, run `tinyship demo --keep`.",
                )
                return
            story.leave_a_decision()
            link, token = client.console_link(), f"{folder}/admin.token"
            with suppress(KeyboardInterrupt), story.fleet.running():
                emit(
                    {"step": "console", "url": client.url, "link": link, "admin_token_file": token},
                    f"\nThe fleet lives on until Ctrl-C. This link signs you in to the console, once:\n\n"
                    f"  {link}\n\nFor the commands:\n\n"
                    f"  export TINYSHIP_URL={client.url} TINYSHIP_TOKEN=$(cat {shlex.quote(token)})",
                )
                while True:
                    time.sleep(0.2)
