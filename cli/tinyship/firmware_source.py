"""A release as C source, to be compiled into firmware. It builds as C11 and as C++11."""

import re
from pathlib import Path

from tinyship_gate.reader import read
from tinyship_gate.report import Report
from tinyship_gate.resolver import resolver_calls
from tinyship_protocol import bundle, verify
from tinyship_protocol.documents import Release

_BYTES_A_LINE = 16


def files(packed: bytes, output: Path) -> dict[Path, bytes]:
    """The source and its header, from a bundle. `output` is a folder, or the name of either file."""
    members = bundle.unpack(packed)
    release = verify.read_release(members[bundle.RELEASE]).document
    name = re.sub(r"^(?=\d)", "m", re.sub(r"\W", "_", release.model))
    source = output / f"{name}_model.c" if output.is_dir() else output
    if source.suffix not in (".c", ".cc", ".cpp", ".cxx"):
        source = source.with_name(source.name.removesuffix(".h") + ".c")
    header = source.with_suffix(".h")
    model, report = members[bundle.MODEL], Report.model_validate_json(members[bundle.REPORT])
    return {
        source: _array(name, model, header.name).encode(),
        header: _header(name, release, report, _count_variables(model)).encode(),
    }


def _count_variables(model: bytes) -> int:
    handles = (op.options for op in read(model).operators if op.name == "VAR_HANDLE" and not op.custom)
    return len({(handle["container"], handle["shared_name"]) for handle in handles})


def _array(name: str, model: bytes, header: str) -> str:
    rows = (model[at : at + _BYTES_A_LINE] for at in range(0, len(model), _BYTES_A_LINE))
    body = "".join(f"  0x{row.hex(',').replace(',', ', 0x')},\n" for row in rows)
    return f"""\
/* Written by `tinyship release export`. */
#include "{header}"

#ifndef __cplusplus
#include <stdalign.h>
#endif

/* TFLM reads tensors in place, so an unaligned model can fault. */
alignas(16) const unsigned char {name}_model[{name.upper()}_MODEL_SIZE] = {{
{body}}};
"""


def _header(name: str, release: Release, report: Report, variables: int) -> str:
    macro = name.upper()
    calls = resolver_calls(report.summary.operators if report.summary else ())
    lines = "".join(f"    TF_LITE_ENSURE_STATUS((resolver).{call}); \\\n" for call in calls)
    arena = (
        "/* Measured on the server, with the profile's margin. Only a run on the device proves it. */\n"
        f"#define {macro}_ARENA_SIZE {release.arena}"
        if release.arena
        else f"/* No {macro}_ARENA_SIZE: this release was not run on TFLM. Measure it on the device. */"
    )
    return f"""\
/* {release.model}@{release.version} for profile {release.profile}. Written by `tinyship release export`. */
#ifndef TINYSHIP_{macro}_MODEL_H
#define TINYSHIP_{macro}_MODEL_H

#define {macro}_MODEL_VERSION "{release.version}"
#define {macro}_MODEL_SHA256 "{release.sha256.hex()}"
#define {macro}_MODEL_SIZE {release.size}

{arena}

/* A model that keeps state in variables loads only with a MicroResourceVariables of this many. */
#define {macro}_VARIABLE_COUNT {variables}

/* In a function that returns TfLiteStatus, on a MicroMutableOpResolver<{macro}_OPERATOR_COUNT>. */
#define {macro}_OPERATOR_COUNT {len(calls)}
#define {macro}_ADD_OPERATORS(resolver) \\
  do {{ \\
{lines}  }} while (0)

#ifdef __cplusplus
extern "C" const unsigned char {name}_model[{macro}_MODEL_SIZE];
#else
extern const unsigned char {name}_model[{macro}_MODEL_SIZE];
#endif

#endif
"""
