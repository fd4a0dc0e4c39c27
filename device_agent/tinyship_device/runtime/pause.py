"""Keeps callers away from a group of models while they are swapped."""

import threading


class _Caller(threading.local):
    matched_sets = 0  # how many this thread is inside


caller = _Caller()


class Pause:
    def __init__(self) -> None:
        self.drained = False  # no inference of the old models is still running
        self.insiders = {threading.current_thread()}  # the swap itself, and the health check
        self.over = threading.Event()

    def admits(self) -> bool:
        """Whether this thread may go on. One inside a matched set must, or the swap would wait for ever."""
        return threading.current_thread() in self.insiders or bool(caller.matched_sets and not self.drained)
