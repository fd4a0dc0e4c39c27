import json
import os
import subprocess
from pathlib import Path

import pytest

from tests import needs
from tests.service.desk import on_both_databases
from tinyship import Client, TinyshipError

GO_PACKAGES = Path("/usr/share/gocode")


def sumdb(cases):
    """What Go says of each case: "<nil>", or its error."""
    if not (GO_PACKAGES / "src/golang.org/x/mod/sumdb").is_dir():
        needs.missing("Debian's golang-golang-x-mod-dev")
    done = subprocess.run(
        [needs.program("go"), "run", Path(__file__).with_name("sumdb.go")],
        env=os.environ | {"GO111MODULE": "off", "GOPATH": str(GO_PACKAGES), "GOFLAGS": ""},
        input="\n".join(map(json.dumps, cases)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_go_verifies_checkpoints_and_proofs_across_a_change_of_log_key(desk):
    with Client() as client:
        heads = [client.checkpoint()]
        for count in (1, 2, 3, 5, 8):
            desk.label(*"x" * count)
            heads.append(client.checkpoint())
            if count == 2:
                desk.json("keys", "rotate", "log", "--yes")
    assert heads[0]["verifier_keys"] != heads[-1]["verifier_keys"]
    assert heads[0] == desk.call("GET", "/audit/checkpoint", params={"size": heads[0]["size"]})
    cases = []
    for number, head in enumerate(heads):
        size = {"size": head["size"]}
        for index in range(head["size"]):
            cases.append({"head": head, **desk.call("GET", f"/audit/entries/{index}/proof", params=size)})
        for old in heads[: number + 1]:
            proof = desk.call("GET", "/audit/consistency", params=size | {"old_size": old["size"]})
            cases.append({"head": head, "old": old, **proof})
    wrong = [
        cases[0] | {"entry": "{}"},
        cases[-2] | {"old": heads[0]},
        cases[0] | {"head": heads[0] | {"verifier_keys": heads[-1]["verifier_keys"]}},
    ]
    said = sumdb(cases + wrong)
    assert [line == "<nil>" for line in said] == [True] * len(cases) + [False] * len(wrong), said


@on_both_databases
def test_a_proof_of_what_is_not_there_is_refused(desk):
    with Client() as client:
        size = client.checkpoint()["size"]
        with pytest.raises(TinyshipError, match="no entry"):
            client.inclusion_proof(size)
        with pytest.raises(TinyshipError, match="No checkpoint has size"):
            client.inclusion_proof(0, size + 1)
        with pytest.raises(TinyshipError, match="cut short"):
            client.consistency_proof(size + 1)
