"""Times steps that each run once, and the HTTP requests that this process makes meanwhile."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple
from unittest import mock

import httpx2
import psutil

from benchmarks import measure
from tests import servers
from tinyship_device.transport import HttpTransport
from tinyship_service.fleet import device_api

TITLES = {
    "Commands": "Commands, each as a process",
    "Calls": "The same with no start-up, which leaves the calls of `Client` and `Agent`",
    "Python": "Other Python calls",
    "Routes": "Routes, the slowest request to each",
    "Background": "What the server does by itself",
}
QUICK = 0.05  # seconds; calls and routes under it at both sizes are only counted


class Cost(NamedTuple):
    seconds: float
    cpu: float | None = None


def cpu_seconds() -> float:
    """Of this process and all below it, the server among them, living or ended."""
    me, total = psutil.Process(), 0.0
    for process in (me, *me.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def settle() -> None:
    """Wait until the server has done what it does by itself, which would slow the next step."""
    readings = [float("-inf")]

    def quiet() -> bool:
        readings.append(cpu_seconds() - time.process_time())
        return readings[-1] - readings[-2] < 0.035

    servers.until(quiet, pause=0.3)


class Stopwatch:
    def __init__(self) -> None:
        self.costs: dict[str, dict[str, Cost]] = defaultdict(dict)
        self._routes: dict[str, re.Pattern[str]] = {}
        self._counting = True

    @property
    def routes_missed(self) -> list[str]:
        return sorted(self._routes.keys() - self.costs["Routes"].keys())

    def names(self, table: str) -> Iterable[str]:
        return self.costs[table].keys()

    @contextmanager
    def timing(self, table: str, name: str) -> Iterator[None]:
        cpu, start = cpu_seconds(), time.perf_counter()
        yield
        seconds, used = time.perf_counter() - start, cpu_seconds() - cpu
        # A server that stops takes with it the time of the processes that it had not waited for.
        self.costs[table][name] = Cost(seconds, used if used >= 0 else None)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Requests that are made meanwhile count for no route."""
        with mock.patch.object(self, "_counting", False):
            yield

    @contextmanager
    def routes(self, operator_api: Mapping[str, Iterable[str]]) -> Iterator[None]:
        """Time each request of `Client` or `Agent` under its route, until its reply is closed."""
        device_routes = {route.path: route.methods for route in device_api.router.routes}
        for path, methods in {**operator_api, **device_routes, "/device/v1/check-in": ["POST"]}.items():
            for name in (f"{method.upper()} {path}" for method in methods):
                self._routes[name] = re.compile(re.sub(r"\{\w+\}", "[^/]+", name))
        stream, exchange = httpx2.Client.stream, HttpTransport.__call__

        @contextmanager
        def client(http: httpx2.Client, method: str, path: str, **rest: object) -> Iterator[object]:
            with (
                self._request(method, http.base_url.path + path[1:]),
                stream(http, method, path, **rest) as r,
            ):
                yield r

        @contextmanager
        def agent(transport: HttpTransport, method: str, path: str, *rest: object) -> Iterator[object]:
            with self._request(method, path), exchange(transport, method, path, *rest) as reply:
                yield reply

        with (
            mock.patch.object(httpx2.Client, "stream", client),
            mock.patch.object(HttpTransport, "__call__", agent),
        ):
            yield

    @contextmanager
    def _request(self, method: str, path: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        cost, costs = Cost(time.perf_counter() - start), self.costs["Routes"]
        for name, pattern in self._routes.items():
            if self._counting and pattern.fullmatch(f"{method} {path}"):
                costs[name] = max(costs.get(name, cost), cost, key=lambda each: each.seconds)

    def report(self, large: "Stopwatch") -> None:
        for table, title in TITLES.items():
            pairs = {name: (cost, large.costs[table].get(name)) for name, cost in self.costs[table].items()}
            quick = {
                name
                for name, pair in pairs.items()
                if table in ("Calls", "Routes") and all(cost.seconds < QUICK for cost in pair if cost)
            }
            rows = [[name, *_cells(*pair)] for name, pair in pairs.items() if name not in quick]
            rows += [[f"{len(quick)} others", *[f"under {1e3 * QUICK:.0f}"] * 2, "", ""]] * bool(quick)
            measure.table(f"{title} (ms)", ["", "Small", "Large", "CPU, small", "CPU, large"], rows)


def _cells(*costs: Cost | None) -> list[str]:
    values = [cost and cost.seconds for cost in costs] + [cost and cost.cpu for cost in costs]
    return ["" if value is None else f"{1e3 * value:,.0f}" for value in values]
