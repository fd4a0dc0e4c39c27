from tests.service.bench import Bench
from tests.service.fleet.played import Field
from tinyship_protocol import cbor
from tinyship_protocol.documents import Runtime
from tinyship_protocol.messages import Welcome


def refused(response, status, words):
    assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text


def test_token_gives_profile_and_labels_until_it_is_used_up_expired_or_revoked(field):
    field.add_profile('name = "kitchen"\n[models.gesture]\nbank_size = 65536')
    token = field.token(profile="kitchen", labels={"Ring": " beta "}, uses=1)
    device = field.stranger("a")

    refused(device.enrol(token, runtimes=(Runtime.LITERT,)), 400, "needs the tflm runtime")
    welcome = cbor.decode(Welcome, device.enrol(token).content)

    assert (welcome.profile.name, welcome.profile.slots[0].bank) == ("kitchen", 65536)
    assert field.show(device)["labels"] == {"ring": "beta"}
    assert device.enrol(token).status_code == 200  # as after a lost reply
    refused(field.stranger("b").enrol(token), 401, "used up")
    expiring, revoked = field.token(expires_in=10), field.token()
    field.call("POST", "/enrolment-tokens/3/revoke")
    field.bench.clock.advance(10)
    refused(field.stranger("b").enrol(expiring), 401, "expired")
    refused(field.stranger("b").enrol(revoked), 401, "revoked")
    assert field.listed() == ["a"]
    assert field.events(device="a") == ["device.enrolled"]
    assert [each["used"] for each in field.call("GET", "/enrolment-tokens")["items"]] == [0, 0, 1]


def test_device_cannot_take_another_id_or_move_itself_into_another_group(field):
    field.add_profile('name = "other"')
    own, neighbour = field.enrol(2, ring="stable")
    beta = field.token(labels={"ring": "beta", "lab": "yes"})

    refused(field.stranger(own.id).enrol(beta), 409, "is taken")
    refused(own.enrol(field.token(profile="other")), 409, "has profile default")
    refused(own.enrol(field.token(device=neighbour.id)), 403, "another device")
    assert own.enrol(beta).status_code == 200
    refused(own.post(cbor.encode(neighbour.report())), 403, "another device")

    assert field.show(own)["labels"] == {"ring": "stable"}
    assert own.check_in() is None


def test_wiped_device_takes_its_id_back_with_a_token_for_it(field):
    (old,) = field.on_version_1(1, site="lima")
    field.call("POST", f"/devices/{old.id}/pin", json={"releases": {"gesture": "2"}})
    wiped = field.stranger(old.id)

    assert wiped.enrol(field.token(device=old.id)).status_code == 200
    wiped.sync()

    assert (wiped.version(), field.show(wiped)["labels"]) == ("2", {"site": "lima"})
    assert old.post().status_code == 401


def test_retired_device_is_refused_at_once_and_comes_back_only_with_a_new_secret(field):
    (device,) = field.on_version_1(1, ring="beta")
    assert device.check_in() is None

    field.call("POST", f"/devices/{device.id}/retire")

    assert [
        device.post().status_code,
        device.get("profile").status_code,
        device.get("trust/1").status_code,
    ] == [401] * 3
    assert (field.listed(), field.listed(state="retired")) == ([], [device.id])
    assert field.call("GET", "/fleet")["versions"] == []
    refused(device.enrol(field.token()), 409, "retired")
    device.secret = bytes(32)
    assert device.enrol(field.token()).status_code == 200
    device.sync()
    shown = field.show(device)
    assert (shown["state"], shown["labels"], shown["models"]["gesture"]["version"]) == ("online", {}, "1")


def test_new_firmware_changes_the_profile_only_if_it_replaces_the_old_one(field):
    (device,) = field.on_version_1(1)
    field.add_profile('name = "next"')
    field.add_profile('name = "last"\nreplaces = ["next"]')
    field.publish("2", profile="last")
    number = field.start("2")
    device.sync()
    device.profile, device.models = "last", {}

    assert (device.check_in(), device.check_in()) == (None, None)
    assert "declares profile last" in field.why(device)
    field.add_profile('name = "next"\nreplaces = ["default"]')
    device.sync()

    assert field.show(device)["profile"] == "last"
    assert field.releases[device.models["gesture"].active.release_id]["profile"] == "last"
    assert field.rollout(number)["counts"]["confirmed"] == 2  # once under each profile
    assert "device.profile_changed" in field.events(device=device.id)


def test_enrolment_is_rate_limited(tmp_path):
    with Bench(tmp_path, enrolments_per_minute=2) as bench:
        field = Field(bench)
        token = field.token()
        assert [field.stranger(name).enrol(token).status_code for name in "abc"] == [200, 200, 429]
