"""Rollouts, as people read them."""

from collections.abc import Iterator, Sequence

from tinyship.fleet_text import labelled
from tinyship.output import Record

BAR = 20
_COUNTS = ("confirmed", "failed", "updating", "pending", "offline", "skipped")


def state(rollout: Record) -> str:
    return "awaiting approval" if rollout["awaiting"] else str(rollout["state"]).replace("_", " ")


def line(rollout: Record) -> str:
    share = rollout["stages"][rollout["stage"]]
    return f"{state(rollout)}, stage {share:g}%: {_counts(rollout['counts'], rollout)}"


def progress(rollout: Record) -> str:
    where = f" where {labelled(rollout['where'])}" if rollout["where"] else ""
    reason = f": {rollout['reason']}" if rollout["reason"] else ""
    lines = [
        f"Rollout {rollout['id']} of {' and '.join(rollout['releases'])}{where} is {state(rollout)}{reason}"
    ]
    if rollout["waiting"]:
        lines.append(f"It waits for {rollout['waiting']}.")
    if rollout["awaiting"]:
        lines.append(f"Let it go on with `tinyship rollout approve {rollout['id']}`.")
    if rollout["state"] == "halted" and rollout["no_way_back"]:
        lines.append(f"It cannot roll back: {rollout['no_way_back']}.")
    if rollout["windows"]:
        lines.append(f"Devices activate in {', '.join(rollout['windows'])} ({rollout['time_zone']}).")
    lines += ["", *_stages(rollout), "", f"Devices that run it now: {rollout['counts']['running']:,}"]
    sections = {
        "Guards": [_guard(each, rollout) for each in rollout["guards"]],
        "Failures": [_reason(each) for each in rollout["failures"]],
        "Not moving": [_reason(each) for each in rollout["obstacles"]],
    }
    for title, entries in sections.items():
        lines += ["", title, *entries] if entries else []
    return "\n".join(lines)


def _stages(rollout: Record) -> Iterator[str]:
    for number, stage in enumerate(rollout["by_stage"]):
        done, failed = (-(-BAR * stage[name] // (stage["devices"] or 1)) for name in ("confirmed", "failed"))
        bar = ("#" * min(done, BAR - failed) + "x" * failed).ljust(BAR, ".")
        mark = ">" if number == rollout["stage"] else " "
        yield f"{mark} {stage['percent']:>4g}% [{bar}] {_counts(stage, rollout)}"


def _counts(counts: Record, rollout: Record) -> str:
    stopped = rollout["state"] in ("halted", "rolled_back", "superseded")
    words = {"pending": "not reached", "updating": "stopped"} if stopped else {}
    parts = (f"{counts[name]:,} {words.get(name, name)}" for name in _COUNTS if counts[name])
    return ", ".join(parts) or "no devices"


def _guard(guard: Record, rollout: Record) -> str:
    several = len(rollout["releases"]) > 1 or len(rollout["profiles"]) > 1
    subject = f" on {guard['model']} ({guard['profile']})" if several else ""
    figures = [f"{name} {guard[name]:.4g}" for name in ("new", "old", "bound") if guard[name] is not None]
    figures.append(f"{guard['new_samples']:,} samples")
    if guard["bound"] is None and guard["new_samples"]:
        figures.append("too few of the old version")
    return f"  {guard['guard']}{subject} {guard['verdict'].replace('_', ' ')}: {', '.join(figures)}"


def _reason(reason: Record) -> str:
    said = f": {reason['detail']}" if reason["detail"] else ""
    return f"  {reason['devices']:>6,}  {reason['reason']} (such as {reason['example']}{said})"


def preview(found: Record, stages: Sequence[float]) -> str:
    spread = ", ".join(
        f"{count:,} at {share:g}%" for share, count in zip(stages, found["by_stage"], strict=True)
    )
    lines = [
        f"{found['updated']:,} of {found['matching']:,} matching devices would get "
        f"{' and '.join(found['releases'])}: about {spread}.",
        f"That costs {found['bytes']:,} bytes on air ({found['whole_bytes']:,} as whole models).",
    ]
    for origin in found["origins"]:
        source = " and ".join(origin["running"]) or "no model"
        lines.append(
            f"  {origin['devices']:>6,}  from {source} ({origin['profile']}), {origin['bytes']:,} bytes"
        )
    if found["offline"]:
        lines.append(f"{found['offline']:,} of them are offline, and would get it when they return.")
    if found["current"]:
        lines.append(f"{found['current']:,} run it already.")
    if found["excluded"]:
        lines.append("These would not get it:")
        lines += [_reason({**each, "detail": None}) for each in found["excluded"]]
    return "\n".join([*lines, *found["notes"], *filter(None, [found["refusal"]])])
