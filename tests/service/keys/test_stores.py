import logging
import stat
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pkcs11
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests import needs
from tests.service.bench import Bench
from tinyship_service import coordinator
from tinyship_service.errors import Unavailable
from tinyship_service.keys import files
from tinyship_service.keys.roles import Role
from tinyship_service.keys.settings import KeySettings
from tinyship_service.keys.setup import warnings
from tinyship_worker.jobs import WorkerAlive

SOFTHSM = Path("/usr/lib/softhsm/libsofthsm2.so")


@pytest.fixture(scope="session")
def softhsm(tmp_path_factory):
    """One token for all tests, since the module reads its configuration once."""
    folder = tmp_path_factory.mktemp("softhsm")
    (folder / "softhsm2.conf").write_text(f"directories.tokendir = {folder}\n")
    variables = {"SOFTHSM2_CONF": str(folder / "softhsm2.conf")}
    options = ["--init-token", "--free", "--label", "tinyship", "--pin", "246810", "--so-pin", "135790"]
    subprocess.run([needs.program("softhsm2-util"), *options], env=variables, check=True, capture_output=True)
    return variables | {"TINYSHIP_PKCS11_MODULE": str(SOFTHSM), "TINYSHIP_PKCS11_PIN": "246810"}


def use(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def test_private_keys_are_only_in_files_that_only_their_owner_reads(desk, caplog):
    caplog.set_level(logging.DEBUG)
    desk.publish()
    desk.rotate("release", "director", "log")
    desk.back_up()
    public = Path("backup.db").read_bytes() + desk.export().read_bytes() + caplog.text.encode()
    paths = list(desk.folder.rglob("*.pem"))
    assert len(paths) == 7
    for path in paths:
        assert (stat.S_IMODE(path.stat().st_mode), stat.S_IMODE(path.parent.stat().st_mode)) == (0o600, 0o700)
        key = files.load(path, None)
        on_curve = isinstance(key, ec.EllipticCurvePrivateKey)
        secret = key.private_numbers().private_value.to_bytes(32) if on_curve else key.private_bytes_raw()
        assert not any(form in public for form in (secret, secret.hex().encode(), b"PRIVATE KEY"))


def test_a_passphrase_encrypts_every_key(tmp_path, monkeypatch):
    monkeypatch.setenv("TINYSHIP_KEY_PASSPHRASE", "correct horse")
    with Bench(tmp_path) as bench:
        assert bench.publish()["status"] == "signed"
        assert [files.is_encrypted(path.read_bytes()) for path in tmp_path.rglob("*.pem")] == [True] * 4
        monkeypatch.setenv("TINYSHIP_KEY_PASSPHRASE", "battery staple")
        with pytest.raises(Unavailable, match="TINYSHIP_KEY_PASSPHRASE") as refusal:
            bench.publish(version="2")
        coordinator.take(bench.server, WorkerAlive(worker="w", runtimes=["tflm"], jobs=[], full=False))
        assert "TINYSHIP_KEY_PASSPHRASE" in bench.call("GET", "/releases/2")["waiting"]
        assert sum("TINYSHIP_KEY_PASSPHRASE" in warning for warning in warnings(bench.server)) == 3
    assert "battery" not in str(refusal.value)


def test_a_rotation_moves_every_role_into_a_token(desk, softhsm, monkeypatch):
    desk.publish()
    fleet = desk.devices(1)
    use(monkeypatch, softhsm)
    desk.json("keys", "new-root", "token", "--pkcs11")
    desk.rotate("root", "release", "director", "log", "--new-root", "token.pub")
    paths = list(desk.folder.rglob("*.pem"))
    assert len(paths) == 4
    for path in paths:
        path.unlink()
    assert desk.rotate("release")["signed_again"]
    desk.roll_out(fleet, "1")
    assert desk.verify()["trust_version"] == 3


def test_a_first_start_makes_its_online_keys_in_the_token(tmp_path, softhsm, monkeypatch):
    use(monkeypatch, softhsm)
    with Bench(tmp_path) as bench:
        assert bench.publish()["status"] == "signed"
    assert [path.parent.name for path in tmp_path.rglob("*.pem")] == ["root"]


@pytest.mark.parametrize("wrong", [{"TINYSHIP_PKCS11_TOKEN": "other"}, {"TINYSHIP_PKCS11_PIN": ""}])
def test_a_token_that_cannot_be_used_names_its_settings(softhsm, monkeypatch, wrong):
    use(monkeypatch, softhsm | wrong)
    with pytest.raises(Unavailable, match="TINYSHIP_PKCS11_PIN") as refusal:
        KeySettings().token().create(Role.LOG)
    assert "246810" not in str(refusal.value)


def test_a_wrong_pin_is_tried_once_since_more_would_lock_the_token(tmp_path, softhsm, monkeypatch):
    use(monkeypatch, softhsm)
    logins = []

    def refuse(**credentials):
        logins.append(credentials)
        raise pkcs11.PinIncorrect

    with Bench(tmp_path) as bench:
        # SoftHSM counts no wrong PINs, and does not look at one while this process is logged in.
        library = SimpleNamespace(get_token=lambda token_label: SimpleNamespace(open=refuse))
        monkeypatch.setattr(pkcs11, "lib", lambda module: library)
        monkeypatch.setenv("TINYSHIP_PKCS11_PIN", "mistyped")
        for _ in range(2):
            with pytest.raises(Unavailable, match="TINYSHIP_PKCS11_PIN"):
                list(warnings(bench.server))
    assert len(logins) == 1
