"""`tinyship serve`"""

import shlex
import signal
import threading
from pathlib import Path

import click

from tinyship.commands.local import data_option, local_server
from tinyship.output import emit, json_option, note


@click.command()
@data_option
@click.option("--host", help="[default: 127.0.0.1]")
@click.option("--port", type=click.IntRange(0, 65535), help="0 picks a free one.  [default: 8470]")
@json_option
def command(data: Path | None, host: str | None, port: int | None) -> None:
    """Run the API, the coordinator and a worker from one data folder, until Ctrl-C.

    The first start creates the keys, the database, admin.token and root.pub in that folder.
    """
    from tinyship_service import occupancy, setup, supervisor
    from tinyship_service.keys.setup import warnings
    from tinyship_service.monitoring import logs

    logs.configure("serve")
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    with (
        local_server(data=data, host=host, port=port) as server,
        supervisor.claim(server.settings) as listener,
    ):
        with occupancy.using(server):
            setup.prepare(server)
            troubles = list(warnings(server))
        with supervisor.children(server.settings, listener) as children:
            address, port = listener.getsockname()[:2]
            url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
            token = setup.admin_token_file(server)
            emit(
                {"url": url, "data": str(server.settings.data), "admin_token_file": str(token)},
                f"tinyship is serving at {url}, with its console there too. In another terminal:\n\n"
                f"  export TINYSHIP_URL={url} TINYSHIP_TOKEN=$(cat {shlex.quote(str(token))})\n",
            )
            for warning in troubles:
                note(f"Warning: {warning}")
            supervisor.supervise(server, children, stop)
