"""The body of each server process. `python -m tinyship_service ROLE` runs one."""

import os
import signal
import socket
import threading

from tinyship_service.server import Server

# The supervisor binds the port and hands it down, so that a restarted API drops no connection attempt.
LISTENER_VARIABLE = "TINYSHIP_LISTENER_FD"


def run_api(server: Server) -> None:
    import uvicorn

    from tinyship_service.api import create_app

    config = uvicorn.Config(
        create_app(server),
        host=server.settings.host,
        port=server.settings.port,
        forwarded_allow_ips=server.settings.proxies,
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=5,
    )
    inherited = os.environ.get(LISTENER_VARIABLE)
    uvicorn.Server(config).run([socket.socket(fileno=int(inherited))] if inherited else None)


def run_coordinator(server: Server) -> None:
    from tinyship_service import coordinator

    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    coordinator.run(server, stop)
