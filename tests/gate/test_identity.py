import gzip
import io
import pickle
import zipfile

import pytest

from tests.gate.builder import serialize
from tests.gate.models import codes, errors, network
from tinyship_gate.limits import MAX_MODEL_BYTES

MODEL = serialize(network())


def archive(name, prefix=b""):
    stream = io.BytesIO(prefix)
    with zipfile.ZipFile(stream, "a") as file:
        file.writestr(name, "{}")
    return stream.getvalue()


IMPOSTORS = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "HTML page": b"\n\n<!DOCTYPE html>\n<html lang=en>",
    "XML document": b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    "Keras model in HDF5": b"\x89HDF\r\n\x1a\n" + bytes(40),
    "Keras model (.keras)": archive("metadata.json"),
    "PyTorch checkpoint": archive("model/data.pkl"),
    "ZIP archive": archive("model.tflite"),
    "compressed file": gzip.compress(MODEL),
    "ONNX model": b"\x08\x08\x12\x07pytorch\x1a\x052.1.0",
    "SavedModel": b"\x08\x01\x12\xf4\x8a\x02\n",
    "four bytes in front": len(MODEL).to_bytes(4, "little") + MODEL,
    "C source": b'#include "model.h"\nalignas(16) const unsigned char g_model[] = {0x1c, 0x00};',
    "JSON document": b'{"message": "Not Found"}',
    "pickle": pickle.dumps({"weights": [1]}),
    "NumPy array": b"\x93NUMPY\x01\x00v\x00{'descr': '<f8'",
    "MediaPipe": archive("model.tflite", bytes(2)),
    "text file": b"404: Not Found",
    "erased flash": b"\xff" * 4096,
}


@pytest.mark.parametrize("what", IMPOSTORS)
def test_another_kind_of_file_is_named_for_what_it_is(what):
    (finding,) = errors(IMPOSTORS[what])
    assert finding.code == "file-not-a-model"
    assert what in finding.message


def test_empty_short_foreign_and_huge_files_are_told_apart():
    assert codes(b"") == {"file-empty"}
    assert codes(MODEL[:6]) == {"file-truncated"}
    assert codes(MODEL.replace(b"TFL3", b"TFL2")) == {"file-identifier"}
    assert codes(MODEL.ljust(MAX_MODEL_BYTES + 1)) == {"file-too-large"}


def test_trailing_metadata_archive_is_fine():
    assert not errors(archive("labels.txt", prefix=MODEL))
