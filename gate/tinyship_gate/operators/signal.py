"""TFLM's signal-processing custom operators. Their kernels take every size from the options, on trust."""

from collections.abc import Callable

from tinyship_gate.operators.activations import same_shape
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.options_map import read_options
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import TFLM_RANK, Rule, each

# Kernels allocate their state from the options, and do not notice when that fails.
_LONGEST_STATE = 2**20
_TYPE_CODES = {"float32": 0, "int32": 2, "int16": 7}
# The gain table has four entries for each bit of a 32-bit noise estimate, less three.
_GAIN_ENTRIES = 125


def _vector(node: Node) -> int:
    return node.dimensions(node[0], 1)[0]


def _frames(node: Node) -> tuple[tuple[int, ...], int]:
    shape = node.dimensions(node[0], 1, TFLM_RANK)
    return shape[:-1], shape[-1]


def _require_state(length: int) -> None:
    if length > _LONGEST_STATE:
        raise Refusal(
            "option-value", f"Its options call for {length} samples of state, over {_LONGEST_STATE}."
        )


def _require_type_option(node: Node) -> None:
    if node.options["T"] != _TYPE_CODES.get(node[0].type, node.options["T"]):
        raise Refusal("option-value", f"Its option T is {node.options['T']}, which is not {node[0].type}.")


def _window(node: Node) -> None:
    read_options(node, "shift")
    node.option("shift", 0, 31)
    node.expect(node[1], (_frames(node)[1],))
    same_shape(node)


def _fft_length(node: Node) -> int:
    read_options(node, "T", "fft_length")
    _require_type_option(node)
    length = node.option("fft_length", 4, _LONGEST_STATE)
    # Any other factor takes a path of the FFT library that allocates memory, which TFLM disables.
    if length % 2 or 30**20 % length:
        raise Refusal(
            "option-value", f"Its option fft_length is {length}, but must be even, with factors 2, 3 and 5."
        )
    return length


def _rfft(node: Node) -> None:
    length = _fft_length(node)
    outer, samples = _frames(node)
    if samples > length:
        raise node.misshapen(node[0], f"a frame can have at most {length} samples")
    node.expect(node.output, (*outer, length + 2))


def _irfft(node: Node) -> None:
    length = _fft_length(node)
    outer, _ = _frames(node)
    node.expect(node[0], (*outer, length + 2))
    node.expect(node.output, (*outer, length))


def _auto_scale(node: Node) -> None:
    node.expect(node.output, (_vector(node),))
    node.expect(node.outputs[1], ())


def _energy(node: Node) -> None:
    read_options(node, "end_index", "start_index")
    bins = _vector(node) // 2
    node.option("start_index", 0, node.option("end_index", 0, bins))
    node.expect(node.output, (bins,))


def _filter_bank(node: Node) -> None:
    read_options(node, "num_channels")
    channels, bins = node.option("num_channels", 1), _vector(node)
    (weights,) = node.dimensions(node[1], 1)
    node.expect(node[2], (weights,))
    for table in node.present[3:]:
        node.expect(table, (channels + 1,))
    widths = node.values(node[5])
    for starts, size in ((node[3], bins), (node[4], weights)):
        for start, width in zip(node.values(starts), widths, strict=True):
            if start < 0 or not 0 <= width <= size - start:
                raise node.impossible(
                    starts, f"a channel of width {width} at {start} leaves the {size} there are"
                )
    node.expect(node.output, (channels,))


def _square_root(node: Node) -> None:
    node.expect(node[1], ())
    node.expect(node.output, (_vector(node),))


def _logarithm(node: Node) -> None:
    read_options(node, "input_correction_bits", "output_scale")
    node.option("input_correction_bits", 0, 31)
    node.option("output_scale", 1)
    node.expect(node.output, (_vector(node),))


def _spectral_subtraction(node: Node) -> None:
    read_options(
        node,
        *("alternate_one_minus_smoothing", "alternate_smoothing", "clamping", "min_signal_remaining"),
        *("num_channels", "one_minus_smoothing", "smoothing", "smoothing_bits", "spectral_subtraction_bits"),
    )
    node.option("smoothing_bits", 0, 31)
    node.option("spectral_subtraction_bits", 0, 63)
    for tensor in node.present + node.outputs:
        node.expect(tensor, (node.option("num_channels", 1),))


def _gain_control(node: Node) -> None:
    read_options(node, "snr_shift")
    node.option("snr_shift", 0, 63)
    node.expect(node[1], (_vector(node),))
    if node.dimensions(node[2], 1)[0] < _GAIN_ENTRIES:
        raise node.misshapen(node[2], f"the kernel reads up to {_GAIN_ENTRIES} entries")
    same_shape(node)


def _delay(node: Node) -> None:
    read_options(node, "delay_length")
    samples = _frames(node)[1]
    _require_state(node[0].elements // samples * node.option("delay_length", 0))
    same_shape(node)


def _framer(node: Node) -> None:
    read_options(node, "frame_size", "frame_step", "prefill")
    outer, samples = _frames(node)
    size = node.option("frame_size", 1)
    step = node.option("frame_step", 1, size)
    if samples % step:
        raise node.misshapen(node[0], f"its last dimension must be a multiple of the step, {step}")
    node.expect(node.output, (*outer, samples // step, size))
    node.expect(node.outputs[1], ())


def _overlap_add(node: Node) -> None:
    read_options(node, "T", "frame_step")
    _require_type_option(node)
    *outer, frames, size = node.dimensions(node[0], 2, TFLM_RANK)
    node.expect(node.output, (*outer, frames * node.option("frame_step", 1, size)))


def _stacker(node: Node) -> None:
    read_options(node, "num_channels", "stacker_left_context", "stacker_right_context", "stacker_step")
    channels = node.option("num_channels", 1)
    frames = node.option("stacker_left_context", 0) + node.option("stacker_right_context", 0) + 1
    node.option("stacker_step", 1, frames)
    node.expect(node[0], (channels,))
    node.expect(node.output, (channels * frames,))
    node.expect(node.outputs[1], ())


def _signal(roles: str, types: str | tuple[str, ...], shape: Callable[[Node], None]) -> Rule:
    return Rule(1, roles, (types,) if isinstance(types, str) else types, shape, custom=True)


_SPECTRA = each("T > T", "int16 float32 int32")

RULES = {
    "SignalDelay": _signal("input > output", "int16 > int16", _delay),
    "SignalEnergy": _signal("input > output", "int16 > uint32", _energy),
    "SignalFftAutoScale": _signal("input > output scale_bits", "int16 > int16 int32", _auto_scale),
    "SignalFilterBank": _signal(
        "input weight_table unweight_table frequency_starts weight_starts widths > output",
        "uint32 int16 int16 int16 int16 int16 > uint64",
        _filter_bank,
    ),
    "SignalFilterBankLog": _signal("input > output", "uint32 > int16", _logarithm),
    "SignalFilterBankSpectralSubtraction": _signal(
        "input > output noise_estimate", "uint32 > uint32 uint32", _spectral_subtraction
    ),
    "SignalFilterBankSquareRoot": _signal("input scale_bits > output", "uint64 int32 > uint32", _square_root),
    "SignalFramer": _signal("input > output valid", "int16 > int16 bool", _framer),
    "SignalIrfft": _signal("input > output", _SPECTRA, _irfft),
    "SignalOverlapAdd": _signal("input > output", each("T > T", "int16 float32"), _overlap_add),
    "SignalPCAN": _signal(
        "input noise_estimate gain_table > output", "uint32 uint32 int16 > uint32", _gain_control
    ),
    "SignalRfft": _signal("input > output", _SPECTRA, _rfft),
    "SignalStacker": _signal("input > output valid", "int16 > int16 bool", _stacker),
    "SignalWindow": _signal("input window > output", "int16 int16 > int16", _window),
}
