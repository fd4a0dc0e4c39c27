"""Whether a file is a `.tflite` at all, and what it is instead."""

import re

from tinyship_gate.findings import Malformed, error
from tinyship_gate.limits import MAX_MODEL_BYTES

_CONVERT = "Convert it with tf.lite.TFLiteConverter, and use the .tflite file that this writes."
_UNPACK = "Unpack it, and use the .tflite file inside."
_FETCH = "Download the model again from its raw address, and check that you are signed in."

# What the first bytes look like, what the file then is, and what to do. The first match wins.
_IMPOSTORS = [
    (
        rb"(\xef\xbb\xbf)?version https://git-lfs",
        "a Git LFS pointer",
        "Run `git lfs pull` to fetch the model itself.",
    ),
    (rb"/annex/objects/", "a git-annex pointer", "Run `git annex get` to fetch the model itself."),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|meta|!--)", "an HTML page", _FETCH),
    (rb"(\xef\xbb\xbf)?\s*<(\?xml|Error)", "an XML document, such as a storage service's error", _FETCH),
    (rb"\x89HDF\r\n", "a Keras model in HDF5 format", _CONVERT),
    (rb"PK\x03\x04.{26}(metadata\.json|config\.json|model\.weights\.h5)", "a Keras model (.keras)", _CONVERT),
    (rb"PK\x03\x04.{26}[\w.-]+/data\.pkl", "a PyTorch checkpoint", "Export it to .tflite first."),
    (rb"\x80[\x02-\x05]", "a Python pickle", "Export the model in it to .tflite first."),
    (rb"\x93NUMPY", "a NumPy array", "Use the file that the TFLite converter wrote."),
    (rb"\0\0PK\x03\x04", "a MediaPipe task bundle", _UNPACK),
    (rb"PK(\x03\x04|\x05\x06)", "a ZIP archive", _UNPACK),
    (rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh\d|.{257}ustar", "a compressed file or a tar archive", _UNPACK),
    (rb"\x08\x01\x12", "a TensorFlow SavedModel", _CONVERT),
    (rb"\x08[\x02-\x1f][\x12\x1a\x22\x28\x32\x3a]", "an ONNX model", "Convert it to .tflite first."),
    (rb".{8}TFL3", "a model with four bytes in front of it", "Remove the length prefix."),
    (
        rb".*(char|uint8_t)\s+\w+\s*\[",
        "C source",
        "Use the .tflite file that the array was made from; `xxd -r -p` turns the hexadecimal back into it.",
    ),
    (rb"\s*[{\[]\s*\"", "a JSON document", "Use the binary .tflite file."),
    (rb"\xff{16}|\x00{16}", "blank, like erased flash", "Copy the model again from its source."),
    (
        rb"[^\0-\x08\x0e-\x1f\xff]{8,}\Z",
        "a text file",
        "Open it: it may be a server's error message, or base64.",
    ),
]


def identify(data: bytes) -> None:
    if len(data) > MAX_MODEL_BYTES:
        message = f"The file is larger than the limit of {MAX_MODEL_BYTES // 2**20} MiB."
        raise Malformed(error("file-too-large", "file", message, "Quantize the model, or make it smaller."))
    if data[4:8] == b"TFL3":
        return
    again = "Check that the conversion or the download finished, and copy the file again."
    if not data:
        raise Malformed(error("file-empty", "file", "The file is empty.", again))
    for pattern, what, fix in _IMPOSTORS:
        if re.match(pattern, data[:8192], re.DOTALL):
            raise Malformed(error("file-not-a-model", "file", f"This is {what}, not a .tflite model.", fix))
    if len(data) < 8:
        raise Malformed(error("file-truncated", "file", f"The file is only {len(data)} bytes long.", again))
    message = f"The file identifier is {repr(data[4:8])[1:]}, where a .tflite model has 'TFL3'."
    raise Malformed(
        error("file-identifier", "file", message, "Use the file that the TFLite converter wrote.")
    )
