"""What the coverage-guided fuzzers share: their options, and a folder with the seeds in it."""

import argparse
import tempfile
from pathlib import Path


def prepare(description, seeds):
    """The minutes to run for, the folder for findings, and libFuzzer's arguments that name it."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument(
        "--folder", type=Path, help="where to keep the corpus and findings (default: a new one)"
    )
    arguments = parser.parse_args()
    folder = arguments.folder or Path(tempfile.mkdtemp(prefix="tinyship-fuzz-"))
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(data)
    return arguments.minutes, folder, [f"-artifact_prefix={folder}/", str(corpus)]
