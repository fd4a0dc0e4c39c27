"""Prometheus metrics. The fleet's are read from SQL at each scrape, so every API process gives the same."""

from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from tinyship_service.audit import search
from tinyship_service.audit.tables import PendingRow
from tinyship_service.fleet import inventory
from tinyship_service.releases import jobs
from tinyship_service.releases.tables import JobRow, ReleaseRow
from tinyship_service.rollouts.tables import RolloutRow
from tinyship_service.server import Server
from tinyship_service.webhooks.tables import DeliveryRow


def render(server: Server, check_ins: int) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Figures(server, check_ins))
    return generate_latest(registry)


class _Figures(Collector):
    def __init__(self, server: Server, check_ins: int) -> None:
        self._server, self._check_ins = server, check_ins

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily(
            "tinyship_check_ins", "Check-ins that this process answered.", self._check_ins
        )
        with self._server.read() as session:
            running = ((c.model, c.version, c.profile, c.devices) for c in inventory.census(session))
            yield _gauge("devices", "Devices by what they run.", running, "model", "version", "profile")
            yield _count(session, "releases", "Releases.", ReleaseRow.id, ReleaseRow.status)
            yield _count(session, "rollouts", "Rollouts.", RolloutRow.id, RolloutRow.state)
            yield _count(session, "jobs_owed", "Smoke tests and patches not yet done.", JobRow.id)
            workers = len(jobs.live_workers(session, self._server.clock()))
            yield _gauge("workers", "Workers that were heard from lately.", [(workers,)])
            yield _gauge("log_entries", "Entries under the checkpoint.", [(search.size(session),)])
            yield _count(session, "log_entries_waiting", "Entries that await a coordinator.", PendingRow.id)
            yield _count(
                session, "webhook_messages_waiting", "Messages not yet taken.", DeliveryRow.log_index
            )


def _count(
    session: Session, name: str, text: str, key: InstrumentedAttribute[Any], *by: InstrumentedAttribute[str]
) -> Metric:
    rows = session.execute(select(*by, func.count(key)).group_by(*by))
    return _gauge(name, text, rows, *(column.key for column in by))


def _gauge(name: str, text: str, rows: Iterable[Iterable[Any]], *labels: str) -> Metric:
    """Each row is the values of the labels, then the figure."""
    family = GaugeMetricFamily(f"tinyship_{name}", text, labels=labels)
    for *values, figure in rows:
        family.add_metric([str(value or "") for value in values], figure)
    return family
