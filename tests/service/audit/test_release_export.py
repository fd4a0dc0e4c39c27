import json
import subprocess
import zipfile

import model_signing
import pytest

from tests import needs
from tests.service.bench import HYBRID, V1, V2
from tests.service.desk import on_both_databases
from tinyship_protocol import bundle
from tinyship_protocol.log import signatures

FIRMWARE = """
#include <stdint.h>
#include <stdio.h>
#include "m2_wake_word_model.h"
#define TF_LITE_ENSURE_STATUS(call) if (call) return 1
#define CALL(name) int name() { return fputs(#name " ", stderr) < 0; }
struct Resolver { %s } resolver;
static unsigned char arena[M2_WAKE_WORD_ARENA_SIZE];
int main() {
  M2_WAKE_WORD_ADD_OPERATORS(resolver);
  fprintf(stderr, "%%d %%zu", M2_WAKE_WORD_OPERATOR_COUNT, sizeof arena);
  fwrite(m2_wake_word_model, 1, sizeof m2_wake_word_model, stdout);
  return (uintptr_t)m2_wake_word_model %% 16;
}
"""


def exported(desk, version="1"):
    (file,) = desk.json("release", "export", f"gesture@{version}")["files"]
    return desk.folder / file


def test_model_signing_verifies_the_bundle_before_and_after_a_rotation(desk):
    desk.publish()
    for name in ("before", "after"):
        folder = desk.folder / name
        with zipfile.ZipFile(exported(desk)) as archive:
            archive.extractall(folder)
        config = model_signing.verifying.Config().use_elliptic_key_verifier(
            public_key=folder / "release-key.pub"
        )
        config.verify(folder / "model.tflite", folder / "model.sig")
        (folder / "model.tflite").write_bytes(V2)
        with pytest.raises(ValueError, match="mismatch"):
            config.verify(folder / "model.tflite", folder / "model.sig")
        desk.json("keys", "rotate", "release", "log", "--yes")
        assert desk.verify(exported(desk))["verified"]


@on_both_databases
def test_each_part_of_a_bundle_is_checked(desk):
    release = desk.publish()
    desk.publish(V2, version="2")
    file, other = exported(desk), bundle.unpack(exported(desk, "2").read_bytes())
    members = bundle.unpack(file.read_bytes())
    other[signatures.RELEASE_KEY] = desk.root_pub.read_bytes()
    assert (members[bundle.MODEL], json.loads(members[bundle.REPORT])) == (V1, release["report"])
    assert desk.verify(file)["index"] == release["log_index"]
    for name, named in {
        bundle.MODEL: "not the model",
        bundle.RELEASE: "not the model",
        bundle.REPORT: "not the report",
        bundle.PROOF: "not the signing",
        bundle.MODEL_SIGNATURE: "OpenSSF",
        signatures.RELEASE_KEY: "not the key",
    }.items():
        file.write_bytes(bundle.pack(members | {name: other[name]}))
        assert named in desk.verify(file)["error"]


def test_only_a_release_that_devices_may_run_is_exported(desk):
    desk.publish(HYBRID, version="2")
    desk.publish()
    desk.json("release", "revoke", "gesture@1", "--yes")
    for version, state in (("1", "revoked"), ("2", "rejected")):
        done = desk.run("release", "export", f"gesture@{version}")
        assert (done.status, f"is {state}" in done.err) == (1, True)
    assert not list(desk.folder.glob("*.zip"))


@pytest.mark.parametrize(("compiler", "standard"), [("gcc", "c11"), ("g++", "c++11")])
def test_the_c_array_compiles_to_the_aligned_model(desk, compiler, standard):
    report = desk.publish(model="2.wake-word")["report"]
    source, _ = desk.json("release", "export", "2.wake-word@1", "--format", "c")["files"]
    methods = ["Add" + use["name"].title().replace("_", "") for use in report["summary"]["operators"]]
    (desk.folder / "main.cc").write_text(FIRMWARE % " ".join(f"CALL({name})" for name in methods))
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    subprocess.run(
        [needs.program(compiler), f"-std={standard}", *strict, "-c", source, "-o", "m.o"], check=True
    )
    subprocess.run([needs.program("g++"), "main.cc", "m.o", "-o", "firmware"], check=True)
    done = subprocess.run(["./firmware"], capture_output=True, check=True)
    assert done.stdout == V1
    assert done.stderr.decode().split() == [*methods, str(len(methods)), str(report["smoke"]["arena"])]


def test_the_header_counts_the_variables_that_the_interpreter_must_make_room_for(desk):
    model = (needs.shared() / "models/good/okay_nabu.tflite").read_bytes()
    desk.publish(model, model="wakeword")
    desk.json("release", "export", "wakeword@1", "--format", "c")
    assert "#define WAKEWORD_VARIABLE_COUNT 6\n" in (desk.folder / "wakeword_model.h").read_text()


def test_a_name_that_ends_in_a_slash_is_a_folder(desk):
    desk.publish()
    assert desk.json("release", "export", "gesture@1", "-o", "new/")["files"] == ["new/gesture-1.zip"]
