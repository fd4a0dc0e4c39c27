"""A gate report as `check`, `publish` and `release show` print it, under a headline of their own."""

from collections.abc import Iterator

from tinyship.output import Record


def render(report: Record) -> str:
    lines = [f"  {title:<10} {text}" for title, text in _facts(report)]
    for finding in report["findings"]:
        lines += [
            f"  {finding['severity']} [{finding['code']}] {finding['where']}: {finding['message']}",
            f"    {finding['fix']}",
        ]
    return "\n".join(lines)


def _facts(report: Record) -> Iterator[tuple[str, str]]:
    if summary := report["summary"]:
        yield from _summary(summary)
    if (smoke := report["smoke"]) and smoke["runs"]:
        yield from _smoke(smoke)


def _summary(summary: Record) -> Iterator[tuple[str, str]]:
    yield "size", f"{summary['size']:,} bytes, of which {summary['constant_bytes']:,} are weights"
    for side in ("input", "output"):
        for position, tensor in enumerate(summary[f"{side}s"]):
            yield f"{side} {position}", _tensor(tensor)
    uses = (f"{use['count']} {use['name']} v{use['version']}" for use in summary["operators"])
    yield "operators", ", ".join(uses) or "none"
    if summary["multiply_accumulates"] is not None:
        yield "work", f"{summary['multiply_accumulates']:,} multiply-accumulates an inference"


def _tensor(tensor: Record) -> str:
    text = f"{tensor['type']} {list(tensor['shape'])}"
    if tensor["scale"]:
        text += f", scale {tensor['scale']:.6g}, zero point {tensor['zero_point']}"
    return f"{text}, named {tensor['name'][-60:]!r}" if tensor["name"] else text


def _smoke(smoke: Record) -> Iterator[tuple[str, str]]:
    if smoke["smallest_arena"]:
        yield (
            "arena",
            f"{smoke['smallest_arena']:,} bytes on a 64-bit host, {smoke['arena']:,} with the margin",
        )
    state = ", keeping state between them" if smoke["stateful"] else ""
    yield "ran", f"{smoke['runs']} seeded inputs on {smoke['runtime']} {smoke['runtime_version']}{state}"
    yield "sandbox", ", ".join(smoke["sandbox"])
    if smoke["score"]:
        yield "scored", f"{_score(smoke['score'])} on {smoke['score']['samples']:,} samples"
    if smoke["baseline"]:
        yield "deployed", _score(smoke["baseline"])


def _score(score: Record) -> str:
    accuracy = [] if score["accuracy"] is None else [f"accuracy {score['accuracy']:.2%}"]
    error = [] if score["error"] is None else [f"mean absolute error {score['error']:.4g}"]
    return " and ".join(accuracy + error)
