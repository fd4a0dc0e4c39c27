"""What must hold once the mishaps are over. Each function yields the ways in which it does not."""

import hashlib
import time

from tests.faults.server.traffic import MODEL
from tinyship.exported import ExportedLog

RECOVERY_SECONDS = 240  # a job that was lost again and again waits up to two minutes for its next try


def check(site, traffic, mishaps, export):
    """Prints each promise, and returns how many were broken."""
    promises = {
        "Check-ins go on without Redis, coordinator or workers": mishaps.missed_check_ins,
        "Every refusal is an orderly one": orderly(traffic),
        "No release is stuck in checking": settled(site, traffic),
        "No acknowledged upload is lost": kept(site, traffic),
        "Nothing is signed without a passing report, and no good model is rejected": judged(traffic),
        "Every device ran a verified model at all times": verified(traffic),
        "No outage is blamed on a model": unblamed(traffic),
        "Uploading again mends a corrupt blob, and a rollout then reaches every device": mended(
            site, traffic
        ),
        "The log verifies, and holds every release": logged(site, traffic, export),
    }
    broken = 0
    for promise, findings in promises.items():
        faults = list(findings)
        print(f"{'BROKEN' if faults else 'kept  '} {promise}", *faults[:10], sep="\n       ", flush=True)
        broken += bool(faults)
    return broken


def orderly(traffic):
    yield from (f"{count} times: {why}" for why, count in traffic.refusals.items() if "answered 500" in why)


def settled(site, traffic):
    site.wait_until_healthy()
    started = time.monotonic()
    while stuck := list(traffic.client.releases(status="checking")):
        if time.monotonic() - started > RECOVERY_SECONDS:
            yield from (f"{r['version']}: {traffic.client.release(r['id'])['waiting']}" for r in stuck)
            return
        time.sleep(0.3)
    print(f"The last verdict came {time.monotonic() - started:.0f} s after the last mishap.")


def kept(site, traffic):
    releases = {release["id"]: release for release in traffic.client.releases()}
    for upload in traffic.uploads:
        if upload.id is not None and releases.get(upload.id, {}).get("sha256") != upload.sha256:
            yield f"{upload.version} has no release"
        elif upload.id is not None and upload.good and not upload.corrupted and not _stored(site, upload):
            yield f"{upload.version} has no blob"


def judged(traffic):
    uploads = {upload.sha256: upload for upload in traffic.uploads}
    for listed in traffic.client.releases():
        release, upload = traffic.client.release(listed["id"]), uploads[listed["sha256"]]
        errors = {finding["code"] for finding in release["findings"] if finding["severity"] == "error"}
        if release["status"] == "signed" and (errors or not release["report"]["smoke"] or not upload.good):
            yield f"{upload.version} is signed: {release['report']}"
        excused = {"stored-bytes-damaged"} if upload.corrupted else None
        if release["status"] == "rejected" and upload.good and errors != excused:
            yield f"{upload.version} is rejected: {release['findings']}"


def verified(traffic):
    for device in traffic.devices:
        device.flaky = False
        device.reboot()
        if MODEL not in device.versions:
            yield f"{device.id} boots with no model"
    traffic.look()
    signed = {release["sha256"] for release in traffic.client.releases(status="signed")}
    yield from (f"{device} ran {sha256}" for device, sha256 in traffic.ran if sha256 not in signed)


def unblamed(traffic):
    """No model here fails on a device, so only the rollout of a corrupt blob may stop."""
    corrupted = {upload.version for upload in traffic.uploads if upload.corrupted}
    for rollout in traffic.client.rollouts():
        stopped = rollout["state"] in ("halted", "rolled_back")
        if stopped and not any(release.split("@")[1] in corrupted for release in rollout["releases"]):
            yield f"rollout {rollout['id']} is {rollout['state']}: {rollout['reason']}"


def mended(site, traffic):
    for upload in traffic.uploads:
        if upload.corrupted:
            traffic.send(upload)
            status = traffic.client.verdict(traffic.client.release(upload.id))["status"]
            if status != "signed" or not _stored(site, upload):
                yield f"{upload.version} is {status}, or still corrupt"
    try:
        traffic.deliver(traffic.upload("v2"))
    except AssertionError as error:
        yield f"{error}: {traffic.fleet.census()}, {next(traffic.client.rollouts(1))}"


def logged(site, traffic, export):
    traffic.client.export_audit(export)
    log = ExportedLog(export)
    found, releases = log.verify(site.data / "root.pub"), list(traffic.client.releases())
    if found["releases"] != sum(release["status"] == "signed" for release in releases):
        yield f"it shows {found['releases']} as signed"
    if sorted(upload["release"] for upload in log.uploads()) != sorted(release["id"] for release in releases):
        yield "its uploads are not the server's"


def _stored(site, upload):
    path = site.blobs / upload.sha256
    return path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() == upload.sha256
