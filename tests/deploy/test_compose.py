import json
import re
import ssl
import subprocess

import httpx2
import psycopg
import pytest
import redis

from tests import needs, servers
from tests.deploy.compose import DEPLOY, Stack, compose, configuration
from tests.deploy.processes import listening_addresses
from tests.needs import DEMO_MODELS

OURS = ("setup", "api", "coordinator", "worker")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return configuration(tmp_path_factory.mktemp("compose"))


@pytest.fixture(scope="module")
def stack():
    variables = {"TINYSHIP_POLL_SECONDS": 1, "TINYSHIP_FAILED_LOGINS_PER_MINUTE": 2}
    with Stack(scale={"api": 2, "worker": 2}, TINYSHIP_CONCURRENCY=1, **variables) as running:
        servers.until(running.ca.exists)
        yield running


def caller(stack, address):
    context = ssl.create_default_context(cafile=stack.ca)
    transport = httpx2.HTTPTransport(verify=context, local_address=address)
    return httpx2.Client(base_url=stack.url, transport=transport, timeout=60)


def test_compose_has_no_password_of_its_own(tmp_path):
    done = compose(tmp_path, "config")
    assert done.returncode != 0
    assert "run deploy/make-env first" in done.stderr


def test_secrets_are_new_private_and_never_replaced(tmp_path, project):
    first = configuration(tmp_path)["services"]["postgres"]["environment"]["POSTGRES_PASSWORD"]
    assert re.fullmatch("[0-9a-f]{64}", first)
    assert first not in json.dumps(project)
    assert (tmp_path / ".env").stat().st_mode & 0o777 == 0o600
    again = subprocess.run([DEPLOY / "make-env", "other.internal"], cwd=tmp_path, capture_output=True)
    assert again.returncode == 2
    assert first in (tmp_path / ".env").read_text()


@pytest.mark.parametrize("domain", [[], ["https://updates.example.com"], ["a b"], ["--help"]])
def test_what_is_no_domain_is_refused(tmp_path, domain):
    done = subprocess.run([DEPLOY / "make-env", *domain], cwd=tmp_path, capture_output=True, text=True)
    assert "updates.example.com" in servers.refusal(done, 2)
    assert not (tmp_path / ".env").exists()


def test_each_process_has_only_the_keys_that_it_signs_with(project):
    keys = {
        name: {volume["source"] for volume in service.get("volumes", ()) if volume["source"].endswith("-key")}
        for name, service in project["services"].items()
    }
    assert {name: held for name, held in keys.items() if held} == {
        "setup": {"root-key", "release-key", "director-key", "log-key"},
        "api": {"director-key"},
        "coordinator": {"release-key", "log-key"},
    }


def test_worker_reaches_only_the_broker_and_the_blobs(project):
    worker, postgres = project["services"]["worker"], project["services"]["postgres"]
    assert [volume["source"] for volume in worker["volumes"]] == ["blobs"]
    assert postgres["environment"]["POSTGRES_PASSWORD"] not in json.dumps(worker)
    assert not worker["networks"].keys() & postgres["networks"].keys()
    assert all(project["networks"][network].get("internal") for network in worker["networks"])


def test_every_container_is_unprivileged_and_watched(project):
    stages = re.split(r"^FROM \S+ AS (\w+)$", (DEPLOY / "Dockerfile").read_text(), flags=re.MULTILINE)
    users = {
        name: re.findall(r"USER (\d+)", text) for name, text in zip(stages[1::2], stages[2::2], strict=True)
    }
    for name, service in project["services"].items():
        assert (service.get("user") or users[service["build"]["target"]][-1]) not in ("root", "0")
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])
        assert ("healthcheck" in service) == (name != "setup")
        assert ("ports" in service) == (name == "proxy")  # which also lets the others scale
        assert "container_name" not in service


def test_s3_file_gives_every_process_the_bucket(tmp_path):
    variables = {"TINYSHIP_BLOBS": "s3://models/fleet", "AWS_SECRET_ACCESS_KEY": "secret"}
    services = configuration(tmp_path, files=[DEPLOY / "s3.yml"], **variables)["services"]
    for name in OURS:
        assert variables.items() <= services[name]["environment"].items()
        assert "outside" in services[name]["networks"]
    assert "TINYSHIP_DATABASE" not in services["worker"]["environment"]


def test_model_reaches_a_device_through_the_proxy(stack, tmp_path):
    variables = {"TINYSHIP_URL": stack.url, "SSL_CERT_FILE": str(stack.ca)}
    (setup,) = stack.containers["setup"]
    variables["TINYSHIP_TOKEN"] = setup.run("cat", "/srv/tinyship/data/admin.token", text=True).stdout

    def run(program, *arguments):
        done = servers.run(program, *arguments, "--json", **variables)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    release = run("tinyship", "publish", DEMO_MODELS / "gesture-v1.tflite", "--name", "m", "--version", "1")
    token = run("tinyship", "enroll-token", "create")["token"]
    run("tinyship-device", "enroll", "--dir", tmp_path, "--token", token, "--id", "d", "--ca", stack.ca)
    run("tinyship", "rollout", "start", "m@1")
    models = servers.until(lambda: run("tinyship-device", "sync", "--dir", tmp_path)["models"])
    assert (models["m"]["sha256"], models["m"]["state"]) == (release["sha256"], "confirmed")
    for container in stack.lasting:
        assert listening_addresses(container.family()) <= {container.address}


def test_rate_limits_count_each_client_whatever_it_claims(stack):
    def attempt(client, number):
        headers = {"Authorization": "Bearer wrong", "X-Forwarded-For": f"192.0.2.{number}"}
        return client.get("/api/v1/releases", headers=headers).status_code

    with caller(stack, "127.0.0.2") as noisy, caller(stack, "127.0.0.3") as quiet:
        assert [attempt(noisy, number) for number in range(30)].count(429) > 20
        assert attempt(quiet, 1) == 401


def test_either_api_replica_serves_alone(stack):
    with caller(stack, "127.0.0.4") as client:
        for api in stack.containers["api"]:
            with api.killed():
                servers.until(lambda: client.get("/readyz").status_code == 200)
                assert {client.get("/readyz").status_code for _ in range(5)} == {200}
            api.start()
            stack.wait_until_healthy([api])


def test_database_and_broker_need_their_passwords(stack):
    (postgres,), (broker,) = stack.containers["postgres"], stack.containers["redis"]
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(f"postgresql://tinyship@{postgres.address}")
    with pytest.raises(redis.AuthenticationError), redis.Redis(broker.address) as connection:
        connection.ping()


def test_keys_and_blobs_go_out_and_back_through_a_pipe(stack):
    (setup,) = stack.containers["setup"]
    backup = setup.run("tinyship", "backup", "-", "--without-database", check=True).stdout
    (key,) = stack.volume("release-key").iterdir()
    key.unlink()
    setup.run("tinyship", "restore", "-", "--without-database", "--yes", input=backup, check=True)
    assert key.exists()


@pytest.mark.parametrize("unit", ["tinyship.service", "tinyship-device.service"])
def test_systemd_accepts_the_unit(tmp_path, unit):
    text = (DEPLOY / "systemd" / unit).read_text().replace("/opt/tinyship/bin", str(servers.PROGRAMS))
    (tmp_path / unit).write_text(text)
    command = [needs.program("systemd-analyze"), "verify", "--recursive-errors=no", tmp_path / unit]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
