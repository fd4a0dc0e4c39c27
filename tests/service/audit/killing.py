"""Makes a change and sequences it, in a child that is killed one step later each time, until one survives."""

import itertools
import os
import signal

from sqlalchemy import event

from tinyship_service.audit import sequencer
from tinyship_service.auth import tokens
from tinyship_service.server import Server
from tinyship_service.settings import Settings


def change_and_sequence(fatal):
    server, steps = Server(Settings()), itertools.count()

    def step(*_):
        if next(steps) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    event.listen(server.engine, "after_cursor_execute", step)
    event.listen(server.engine, "checkin", step)  # just after a commit
    with server.write("killing") as tx:
        tokens.create(tx, tokens.NewToken(name=f"t{fatal}", role="viewer"))
    sequencer.step(server)


if __name__ == "__main__":
    change_and_sequence(-1)  # so that the children inherit compiled modules
    for fatal in itertools.count():
        if (child := os.fork()) == 0:
            change_and_sequence(fatal)
            os._exit(0)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            print(fatal, flush=True)
            os._exit(status)
