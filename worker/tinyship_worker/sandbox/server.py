"""The fork server: it imports once, then keeps one child ready. It never sees a model itself.

Standard input is a socket to the client. For each child the server sends a byte with the child's channel
attached, and when that child has ended, its exit code. It stops when the client hangs up.
"""

import gc
import json
import os
import pickle
import signal
import socket
import struct
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from tinyship_worker.sandbox.confinement import confine

ANSWER = b"\x1e"  # starts a line of JSON; any other line is what an interpreter printed
EXIT_CODE = struct.Struct("i")
OUT_OF_MEMORY, OWN_FAULT = 3, 4


def serve(control: socket.socket) -> None:
    while True:
        ours, theirs = socket.socketpair()
        if (child := os.fork()) == 0:
            _child(theirs.detach())
        with ours, theirs:
            socket.send_fds(control, [b"c"], [ours.fileno()])
        control.sendall(EXIT_CODE.pack(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))


def _child(channel: int) -> NoReturn:
    code = OWN_FAULT
    try:
        for standard in range(3):
            os.dup2(channel, standard)
        os.closerange(3, 256)
        task, arguments, cpu_seconds = pickle.load(sys.stdin.buffer)
        _answer(confine(cpu_seconds))
        for answer in task(*arguments):
            _answer(answer)
        code = 0
    except MemoryError:
        code = OUT_OF_MEMORY
    except Exception as error:
        os.write(2, f"\n{error!r}\n".encode())
    finally:
        os._exit(code)


def _answer(answer: object) -> None:
    sys.stdout.buffer.write(b"\n" + ANSWER + json.dumps(answer).encode() + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGCHLD, signal.SIGXCPU):  # an ignored signal is inherited
        signal.signal(number, signal.SIG_DFL)
    warnings.simplefilter("ignore")  # showing one would read source files
    import_module(sys.argv[1]).warm_up(*sys.argv[2:])
    gc.freeze()  # or a collection in a child copies every page
    with suppress(ConnectionError):
        serve(socket.socket(fileno=0))
    os._exit(0)
