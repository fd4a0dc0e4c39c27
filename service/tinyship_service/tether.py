"""Runs a module as `python -m` would, and stops it when standard input closes: its supervisor is gone."""

import os
import runpy
import signal
import sys
import threading

from tinyship_service import garbage


def _stop_at_end_of_input() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
    garbage.collect_seldom()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
