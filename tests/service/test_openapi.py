import pytest

from tests import servers
from tests.service.bench import Bench


def test_every_operation_describes_its_answer_and_its_refusals(tmp_path):
    with Bench(tmp_path) as bench:
        paths = bench.api.get("/openapi.json").json()["paths"]
    for path, methods in paths.items():
        for operation in methods.values():
            assert operation["responses"]["4XX"]["content"], path
            assert all(content["schema"] for content in operation["responses"]["200"]["content"].values()), (
                path
            )


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_schemathesis_finds_no_server_error(request, tmp_path, monkeypatch, database):
    monkeypatch.chdir(tmp_path)
    address = request.getfixturevalue("postgres").new_database() if database == "postgres" else ""
    with servers.serve(tmp_path / "data", TINYSHIP_DATABASE=address) as live:
        # A token whose name it cannot guess, so that it does not revoke its own.
        (admin,) = live.json("token", "create", "a-name-that-is-never-generated", "--role", "admin")
        done = servers.run(
            *("schemathesis", "run", f"{live.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {admin['token']}"),
            *("--checks", "not_a_server_error,response_schema_conformance"),
            *("--phases", "coverage,fuzzing", "--max-examples", 10, "--seed", 1),
            # Adding a webhook looks its host up, and generated hosts are not ours to ask for.
            *("--exclude-operation-id", "add_webhook"),
        )
    assert done.returncode == 0, done.stdout[-6000:]
