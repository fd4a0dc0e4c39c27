import json
import logging

from prometheus_client.parser import text_string_to_metric_families

from tests import servers
from tests.service.bench import HYBRID, Bench
from tinyship_service.monitoring.logs import JsonLines


def test_metrics_count_what_the_database_holds(bench):
    bench.publish()
    bench.publish(HYBRID, version="2")
    bench.upload(version="3")
    families = text_string_to_metric_families(bench.api.get("/metrics").text)
    figures = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert [figures["tinyship_releases", status] for status in ("signed", "rejected", "checking")] == [
        1,
        1,
        1,
    ]
    assert figures["tinyship_jobs_owed",] == len(bench.owed())
    assert figures["tinyship_log_entries_waiting",] > 0


def test_process_is_live_but_not_ready_while_its_database_is_down(tmp_path):
    with servers.Postgres() as postgres, Bench(tmp_path, postgres.new_database()) as bench:
        postgres.stop()
        assert [bench.api.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        postgres.start()
        assert bench.api.get("/readyz").status_code == 200


def test_log_line_is_one_json_object_whatever_the_message_holds():
    line = JsonLines("api").format(
        logging.makeLogRecord({"msg": 'a\n{"level": "forged"}', "levelname": "INFO"})
    )
    assert "\n" not in line
    assert json.loads(line)["level"] == "info"
