"""What an application holds: its models, kept up to date in the background."""

import os
import random
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Self

from tinyship_device import pacing
from tinyship_device.errors import SETBACKS, DeviceError
from tinyship_device.folder import Folder
from tinyship_device.hooks import Hooks, ModelHook, ReleaseHook, log
from tinyship_device.runtime import Host, Model, Program
from tinyship_device.status import Status
from tinyship_device.transport import HttpTransport
from tinyship_device.updater import Synced, Updater
from tinyship_protocol.failures import describe


class Agent:
    """Use it as a context: entering boots, with no need of the server, and leaving destroys every model.

    `profile` is what this firmware can run, where that has changed since enrolment. Each hook gets a mapping
    by name of the models that change together:

    - `may_activate(releases)`: a false answer defers the swap to a later check-in.
    - `health_check(models)`: runs after the self-test, while other threads wait. False, an exception or
      30 seconds with no answer bring the old models back.
    - `on_swap(releases)`: the new models are confirmed and serving.

    `programs` names the models that an external program runs. With `background=False`, the agent checks in
    only when `sync` is called.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        profile: str | None = None,
        *,
        may_activate: ReleaseHook | None = None,
        health_check: ModelHook | None = None,
        on_swap: ReleaseHook | None = None,
        programs: Mapping[str, Program] | None = None,
        background: bool = True,
    ) -> None:
        self._folder, self._profile, self._background = Folder(directory), profile, background
        self._hooks = Hooks(may_activate, health_check, on_swap)
        self._host = Host(programs=programs)
        self._updater: Updater | None = None
        self._syncing = threading.Lock()
        self._syncer: threading.Thread | None = None
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        settings = self._folder.settings()
        with ExitStack() as stack:
            storage = stack.enter_context(self._folder.storage(settings))
            storage.declare(self._profile)
            transport = (
                HttpTransport(settings.url, settings.ca, settings.allow_http) if settings.url else None
            )
            stack.callback(self._host.close)
            updater = Updater(storage, transport, self._host, self._hooks)
            updater.boot()
            self._updater = updater
            self._stopping.clear()
            stack.callback(self._finish_sync)
            if transport:
                if self._background:
                    thread = threading.Thread(target=self._poll, name="tinyship-agent", daemon=True)
                    thread.start()
                    stack.callback(thread.join)
                stack.callback(transport.abort)
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._woken.set()
        self._resources.close()

    def model(self, name: str) -> Model:
        """A handle that follows every swap. On a new device, its `wait()` returns once a release runs."""
        return self._host.model(name)

    def together(self, *names: str) -> AbstractContextManager[tuple[Model, ...]]:
        """Handles on a matched set: no swap comes between the calls made inside the block."""
        return self._host.together(*names)

    def status(self) -> Status:
        """What `tinyship-device status --json` prints."""
        return self._folder.status()

    def wake(self) -> None:
        """Check in now, in the background: when the network is back, or a deferred swap may go ahead."""
        self._woken.set()

    def sync(self) -> Synced:
        """Check in and carry out orders, in this thread."""
        if self._syncer is threading.current_thread():
            raise DeviceError("`sync` cannot be called inside a hook: use `wake`")
        with self._syncing:
            if self._updater is None:
                raise DeviceError("the agent is not running: use it as in `with Agent(directory) as agent:`")
            try:
                self._syncer = threading.current_thread()
                synced = self._updater.sync()
            finally:
                self._syncer = None
        for model, order in synced.orders.items():
            if order.failure:
                phase = order.phase.name.lower()
                log.warning("%s: %s: %s", model, phase, order.detail or describe(order.failure))
        return synced

    def _finish_sync(self) -> None:
        with self._syncing:
            self._updater = None

    def _poll(self) -> None:
        failures = 0
        while True:
            self._woken.clear()
            if self._stopping.is_set():
                return
            try:
                wait, failures = pacing.after_success(self.sync().next_poll, random.random()), 0
            except Exception as error:  # even a bug must not end updates, which are how it gets mended
                failures += 1
                wait = pacing.after_failures(failures, error, random.random())
                if not self._stopping.is_set():
                    log.warning(
                        "%s; next try in %.0f s", error, wait, exc_info=not isinstance(error, SETBACKS)
                    )
            self._woken.wait(wait)
