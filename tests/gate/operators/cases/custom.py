import numpy as np

from tests.gate.builder import constant, op, tensor
from tests.gate.operators.cases.parts import activation

TYPE_CODES = {"float32": 0, "int32": 2, "int16": 7}
SUBTRACTION = {
    **dict.fromkeys(["alternate_one_minus_smoothing", "one_minus_smoothing"], 15000),
    **dict.fromkeys(["alternate_smoothing", "smoothing", "min_signal_remaining"], 900),
    "clamping": False,
    "num_channels": 4,
    "smoothing_bits": 10,
    "spectral_subtraction_bits": 14,
}
DETECTION = {
    "max_detections": 3,
    "max_classes_per_detection": 1,
    "num_classes": 2,
    "nms_score_threshold": 0.0,
    "nms_iou_threshold": 0.5,
    "y_scale": 10.0,
    "x_scale": 10.0,
    "h_scale": 5.0,
    "w_scale": 5.0,
}


def samples(*shape):
    return tensor(list(shape), "int16")


def energies(count=4):
    return tensor([count], "uint32")


def signal(name, inputs, outputs, **options):
    return op(f"Signal{name}", inputs, outputs, custom=options)


def detection(**options):
    inputs = [activation((1, 6, 4)), activation((1, 6, 3)), constant(np.ones((6, 4)), "float32")]
    outputs = [activation(shape) for shape in [(1, 3, 4), (1, 3), (1, 3), (1,)]]
    return op("TFLite_Detection_PostProcess", inputs, outputs, custom=DETECTION | options)


def decode(method, parameters, table, encoded, output):
    header = bytes([method, 1, 0, 0, 1, *parameters]).ljust(16, b"\0")
    inputs = [constant(encoded, "uint8"), constant(list(header + table.tobytes()), "uint8")]
    return op("TFLM_DECODE", inputs, [output])


def cases():
    yield from _signal()
    yield detection()
    yield detection(use_regular_nms=True, detections_per_class=2)
    scores, targets = tensor([5], "int32"), [constant([4, 0]), constant([1, 2])]
    yield op("BasicClassifier", [scores, *targets], [tensor([2], "bool"), tensor([2], "int32")])
    frame, history = activation((1, 1, 2, 3), "int8"), activation((1, 4, 2, 3), "int8")
    yield op("CIRCULAR_BUFFER", [frame], [history], custom={"cycles_max": 1})
    yield decode(0, [0xF2, 3], np.float32([1, 2, 3]), [0b00011000, 0b10010000], activation((2, 3)))
    yield decode(1, [0], np.uint16([0x8805, 0x8807]), [0b01101000, 0, 0, 0], tensor([2, 3], "int8"))
    yield decode(2, [], np.int16([4, 5, 6]), [0b10100100], tensor([2, 3], "int16"))


def _signal():
    yield signal("Delay", [samples(2, 4)], [samples(2, 4)], delay_length=3)
    yield signal("Energy", [samples(8)], [energies()], start_index=0, end_index=4)
    yield signal("FftAutoScale", [samples(8)], [samples(8), tensor([], "int32")])
    tables = [
        constant(table, "int16") for table in ([1, 2, 3, 4], [4, 3, 2, 1], [0, 1, 2], [0, 1, 2], [1, 1, 2])
    ]
    yield signal("FilterBank", [energies(), *tables], [tensor([2], "uint64")], num_channels=2)
    yield signal("FilterBankLog", [energies()], [samples(4)], input_correction_bits=3, output_scale=64)
    yield signal("FilterBankSpectralSubtraction", [energies()], [energies(), energies()], **SUBTRACTION)
    yield signal("FilterBankSquareRoot", [tensor([4], "uint64"), tensor([], "int32")], [energies()])
    framed = [samples(2, 2, 5), tensor([], "bool")]
    yield signal("Framer", [samples(2, 4)], framed, frame_size=5, frame_step=2, prefill=True)
    gains = constant(np.arange(125), "int16")
    yield signal("PCAN", [energies(), energies(), gains], [energies()], snr_shift=6)
    context = {"stacker_left_context": 1, "stacker_right_context": 1, "stacker_step": 2}
    yield signal("Stacker", [samples(4)], [samples(12), tensor([], "bool")], num_channels=4, **context)
    yield signal("Window", [samples(2, 4), constant([1, 2, 3, 4], "int16")], [samples(2, 4)], shift=2)
    for type, code in TYPE_CODES.items():
        yield signal("Rfft", [tensor([2, 6], type)], [tensor([2, 10], type)], T=code, fft_length=8)
        yield signal("Irfft", [tensor([2, 10], type)], [tensor([2, 8], type)], T=code, fft_length=8)
        if type != "int32":
            yield signal(
                "OverlapAdd", [tensor([2, 3, 4], type)], [tensor([2, 6], type)], T=code, frame_step=2
            )
