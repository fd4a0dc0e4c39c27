"""Coverage-guided fuzzing of the static gate: `python -m tests.fuzz.gate --minutes 30` (needs atheris).

The gate must never raise, and no model that it passes may crash TFLM (`TAME_INPUTS` states the one
exception). The run saves an example of each kind of finding and goes on; it exits 1 if either promise was
broken.
"""

import hashlib
import os
import random
import sys
import time
from collections import Counter

import atheris

with atheris.instrument_imports(include=["tinyship_gate"]):
    from tinyship_gate.findings import Malformed
    from tinyship_gate.reader import read
    from tinyship_gate.static import check

from benchmarks.corpus import SHARED
from tests.fuzz import campaign
from tests.gate.builder import build
from tests.gate.operators.cases import valid_cases
from tests.gate.operators.interpreters import Interpreter, fits
from tests.gate.operators.mutations import mutate
from tests.gate.operators.verdicts import LITERT

LARGEST_SEED = 8_000
LARGEST_MODEL = 32_768
FAILURES = ("exception", "crashed")


class Run:
    def __init__(self, folder, minutes):
        self.findings = folder / "findings"
        self.findings.mkdir(exist_ok=True)
        self.start = time.monotonic()
        self.deadline = self.start + minutes * 60
        self.tflm = Interpreter()
        self.counts, self.kinds, self.tried = Counter(), set(), set()

    def test(self, data):
        if time.monotonic() > self.deadline:
            self.finish()
        self.counts["checked"] += 1
        report = check(data)
        # The gate turns an exception of its own into this finding.
        for finding in report.findings + check(data, LITERT).findings:
            if finding.code == "gate-failed":
                self.record("exception", finding.message, data)
        if report.passed and report.sha256 not in self.tried:
            self.tried.add(report.sha256)
            self.invoke(data, report)

    def invoke(self, data, report):
        if not fits(read(data)):
            self.counts["too large to run"] += 1
            return
        verdict, _, log = self.tflm.judge(data, report)
        if verdict == "ran":
            self.counts["ran"] += 1
            return
        operators = " ".join(sorted({operator.name for operator in report.summary.operators}))
        self.record(verdict, f"{operators}: {log.strip().partition(chr(10))[0][:160]}", data)

    def record(self, verdict, kind, data):
        self.counts[verdict] += 1
        if (verdict, kind) not in self.kinds:
            self.kinds.add((verdict, kind))
            path = (
                self.findings / f"{verdict.replace(' ', '-')}-{hashlib.sha256(data).hexdigest()[:8]}.tflite"
            )
            path.write_bytes(data)
            print(f"{verdict.upper()} {path.name} {kind}", flush=True)

    def finish(self):
        self.tflm.__exit__()
        print(
            "Finished:",
            ", ".join(f"{name} {self.counts[name]}" for name in {**self.counts, **dict.fromkeys(FAILURES)}),
        )
        times = os.times()
        print(
            f"It took {(time.monotonic() - self.start) / 60:.1f} minutes, and {sum(times[:4]):.0f} s of CPU."
        )
        print(f"Examples are in {self.findings}", flush=True)
        # libFuzzer has no way to return to its caller.
        os._exit(any(self.counts[name] for name in FAILURES))


def mutator(seeds):
    def next_input(data, largest, seed):
        chance = random.Random(seed)
        if chance.random() < 0.2:
            return atheris.Mutate(data, len(data) or 1)
        # Coverage favours refused models, so keep coming back to valid ones.
        if chance.random() < 0.4:
            data = chance.choice(seeds)
        try:
            read(data)
        except Malformed:
            data = chance.choice(seeds)
        try:
            return mutate(data, chance)[:largest]
        except Exception:  # the object API cannot write every odd model back
            return data

    return next_input


def main():
    seeds = [build(*graphs) for graphs in valid_cases().values()]
    good = sorted((SHARED / "models" / "good").rglob("*.tflite"))
    seeds += [path.read_bytes() for path in good if path.stat().st_size <= LARGEST_SEED]
    minutes, folder, places = campaign.prepare(__doc__, seeds)
    flags = [f"-max_len={LARGEST_MODEL}", "-len_control=0", "-verbosity=0", *places]
    atheris.Setup([sys.argv[0], *flags], Run(folder, minutes).test, custom_mutator=mutator(seeds))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
