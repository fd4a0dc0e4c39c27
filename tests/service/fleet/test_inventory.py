from datetime import UTC, datetime


def test_devices_are_paged_and_filtered(field):
    a, b = field.on_version_1(2, site="lima", ring="beta")
    c, d, e = field.enrol(3, field.publish("3"), site="osaka")
    field.call("POST", f"/devices/{b.id}/pin", json={"releases": {"gesture": "2"}})
    field.call("POST", "/releases/3/revoke", json={})
    field.bench.clock.advance(100)
    a.sync(), b.sync(), field.bench.step()
    lately = datetime.fromtimestamp(field.bench.clock() - 50, UTC).isoformat()

    def listed(**filters):
        return [device for device in field.devices if device.id in field.listed(**filters)]

    first = field.call("GET", "/devices", params={"limit": 3, "model": "gesture"})
    assert [each["id"] for each in first["items"]] == [a.id, b.id, c.id]
    assert listed(model="gesture", after=first["next"]) == listed(after=c.id) == [d, e]
    assert listed(label=["site=lima", "Ring=beta"]) == listed(seen_since=lately) == [a, b]
    assert listed(label="site=osaka") == listed(seen_before=lately) == listed(state="revoked") == [c, d, e]
    assert listed(version="2", label="site=lima") == listed(state="pinned") == listed(search="V-001") == [b]
    assert listed(profile="other") == listed(search="%") == listed(label="site=nowhere") == []
    assert field.bench.api.get("/api/v1/devices?label=site").status_code == 422
    summary = field.call("GET", "/fleet")
    assert (summary["devices"], summary["revoked"]) == (5, 3)
    assert [(each["version"], each["devices"]) for each in summary["versions"]] == [
        ("3", 3),
        ("2", 1),
        ("1", 1),
    ]
    assert "no release to go back to" in field.why(c)


def test_labels_move_a_device_between_rollouts(field):
    (device,) = field.on_version_1(1, site="lima")
    field.start("2", where={"ring": "beta"})
    field.rounds()
    assert "is for devices with ring=beta" in field.why(device)

    field.call("POST", f"/devices/{device.id}/labels", json={"labels": {"ring": "beta", "site": None}})
    device.sync()

    assert (device.version(), field.show(device)["labels"]) == ("2", {"ring": "beta"})
    assert field.log(event="device.labelled")[0][1]["was"] == {"site": "lima"}


def test_label_sheet_is_applied_whole_or_not_at_all(field):
    a, b = field.enrol(2, site="lima")
    sheet = f"device,ring,site\n{a.id},beta,\n{b.id},,lima\n"

    refusal = field.bench.api.post("/api/v1/fleet/labels", content=sheet + "nobody,beta,\n")

    assert (refusal.status_code, field.listed(label="ring=beta")) == (404, [])
    assert "no device nobody" in refusal.json()["detail"]
    assert field.call("POST", "/fleet/labels", content=sheet) == {"devices": 2, "changed": 1}
    assert field.show(a)["labels"] == {"ring": "beta", "site": "lima"}


def test_pin_outranks_rollouts_and_must_be_eligible(field):
    pinned, free = field.on_version_1(2)
    field.add_profile('name = "other"')
    field.publish("9", profile="other")
    field.publish("3", security_version=1)
    field.call("POST", f"/devices/{pinned.id}/pin", json={"releases": {"gesture": "2"}})
    number = field.start("3")

    field.rounds(2)

    assert (pinned.version(), free.version()) == ("2", "3")
    shown = field.rollout(number)
    assert (shown["state"], [each["reason"] for each in shown["obstacles"]]) == ("complete", ["it is pinned"])
    assert "gives way to its pin" in field.why(pinned)
    for version, words in (("2", "under the device's floor"), ("9", "not signed for"), ("7", "no release")):
        refusal = field.bench.api.post(
            f"/api/v1/devices/{free.id}/pin", json={"releases": {"gesture": version}}
        )
        assert words in refusal.json()["detail"]
    field.call("POST", f"/devices/{pinned.id}/unpin")
    pinned.sync()
    assert (pinned.version(), field.rollout(number)["counts"]["confirmed"]) == ("3", 2)
