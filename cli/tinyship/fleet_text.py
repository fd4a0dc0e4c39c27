"""Devices, as people read them."""

from collections.abc import Iterator, Mapping

from tinyship.output import Record, moment


def labelled(labels: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in labels.items())


def state(found: Record) -> str:
    return f"{found['state']}, held" if found["held"] else str(found["state"])


def runs(found: Record) -> str:
    return ", ".join(_running(name, model) for name, model in found["models"].items())


def _running(name: str, model: Record) -> str:
    marks = [model["revoked"] and "revoked", model["pin"] and f"pinned to {model['pin']}", model["update"]]
    marked = ", ".join(filter(None, marks))
    release = f"{name}@{model['version']}" if model["version"] else f"{name}: no release"
    return release + (f" ({marked})" if marked else "")


def moves(found: Record) -> Iterator[str]:
    for name, model in found["models"].items():
        if model["version"] and model["desired"] not in (None, model["version"]):
            yield f"It runs {name}@{model['version']}, and is to run {model['desired']} ({model['source']})."


def summary(fleet: Record) -> str:
    states = ("online", "silent", "held", "updating", "failed", "retired")
    lines = [f"{fleet['devices']:,} devices: " + ", ".join(f"{fleet[name]:,} {name}" for name in states)]
    for share in fleet["versions"]:
        revoked = ", revoked" if share["revoked"] else ""
        lines.append(
            f"{share['devices']:>9,}  {share['model']}@{share['version']} ({share['profile']}{revoked})"
        )
    return "\n".join(lines)


def device(found: Record) -> str:
    lines = [
        f"{found['id']}: {state(found)}, profile {found['profile']}, seen {moment(found['seen_at'])} UTC"
    ]
    if found["labels"]:
        lines.append(f"Labels: {labelled(found['labels'])}")
    lines += found["why"]
    for name, model in found["models"].items():
        lines += ["", _running(name, model), *(f"  {line}" for line in _model(model))]
    return "\n".join(lines)


def _model(model: Record) -> Iterator[str]:
    for role in ("active", "spare"):
        if bank := model[role]:
            yield f"Bank {bank['bank']}, {role}: {bank['version'] or 'an unknown release'}, {bank['state']}"
    if model["fault"]:
        yield f"Its last boot found: {model['fault']}"
    for name, metric in model["metrics"].items():
        yield f"{name}: {metric['mean']:.4g} over {metric['samples']:,} samples"
    yield from model["why"]
