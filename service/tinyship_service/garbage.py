"""The garbage collector's setting, for processes that are tinyship's own."""

import atexit
import gc


def collect_seldom() -> None:
    """By default it walks every import and every cached device again and again, and once more at exit.

    That is a third of the time that a command or a server takes to start and stop.
    """
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
