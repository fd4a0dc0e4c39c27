"""Train the demo's gesture classifiers on synthetic accelerometer windows, and convert them for TFLM.

python examples/train_gesture.py [FOLDER]
"""

import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

CLASSES = ("idle", "wave", "circle", "shake")
IDLE, SHAKE = CLASSES.index("idle"), CLASSES.index("shake")
SAMPLES = 64  # Two seconds at 32 Hz.
FULL_SCALE = 2.0  # The sensor clips at 2 g, so every version calibrates to the same input range.
DEMO_MODELS = Path(__file__).resolve().parents[1] / "cli" / "tinyship" / "demo" / "models"


def window(rng: np.random.Generator, gesture: str, tilt: float) -> np.ndarray:
    """One gesture in g, gravity removed, from a sensor worn about `tilt` radians askew."""
    hertz = rng.uniform(3.5, 6.0) if gesture == "shake" else rng.uniform(0.8, 2.2)
    phase = 2 * np.pi * hertz * np.arange(SAMPLES) / 32 + rng.uniform(0, 2 * np.pi)
    motion = np.zeros((SAMPLES, 3))
    if gesture != "idle":
        motion[:, 0] = np.sin(phase)
    if gesture == "circle":
        motion[:, 1] = np.cos(phase)
    rotation, _ = np.linalg.qr(np.eye(3) + rng.normal(0, tilt, (3, 3)))
    rotation *= np.sign(np.diag(rotation))
    noise = rng.normal(0, rng.uniform(0.02, 0.3), motion.shape)
    return np.clip(rng.uniform(0.4, 2.0) * motion @ rotation + noise, -FULL_SCALE, FULL_SCALE)


def dataset(seed: int, count: int, tilt: float) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % len(CLASSES)
    return np.array([window(rng, CLASSES[label], tilt) for label in labels], np.float32), labels


def classifier() -> keras.Model:
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((SAMPLES, 3)),
            layers.Reshape((SAMPLES, 1, 3)),
            layers.Conv2D(16, (5, 1), strides=(2, 1), padding="same", activation="relu"),
            layers.Conv2D(32, (5, 1), strides=(2, 1), padding="same", activation="relu"),
            layers.MaxPooling2D((2, 1)),
            layers.Flatten(),
            layers.Dense(64, activation="relu"),
            layers.Dense(len(CLASSES), activation="softmax"),
        ]
    )


def train(model: keras.Model, x: np.ndarray, y: np.ndarray, epochs: int, rate: float) -> None:
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=epochs, batch_size=64, verbose=0)


def convert(model: keras.Model, calibration: np.ndarray | None) -> bytes:
    """Fully int8 with calibration data. Without, the converter quantizes the weights alone: a hybrid."""
    with tempfile.TemporaryDirectory() as folder:
        # TFLM has no dynamic shapes, so the batch size is fixed at one.
        model.export(folder, input_signature=[tf.TensorSpec((1, SAMPLES, 3))], verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if calibration is not None:
            converter.representative_dataset = lambda: ([sample[None]] for sample in calibration)
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
            converter.inference_input_type = converter.inference_output_type = tf.int8
        return converter.convert()


def main(folder: Path) -> None:
    keras.utils.set_random_seed(1)
    tf.config.experimental.enable_op_determinism()
    folder.mkdir(parents=True, exist_ok=True)
    lab_x, lab_y = dataset(seed=1, count=2000, tilt=0.05)
    field_x, field_y = dataset(seed=2, count=4000, tilt=0.8)
    calibration = field_x[:300]
    model = classifier()

    # Version 1 has only seen sensors that were worn straight.
    train(model, lab_x, lab_y, epochs=8, rate=2e-3)
    (folder / "gesture-v1.tflite").write_bytes(convert(model, calibration))
    (folder / "gesture-hybrid.tflite").write_bytes(convert(model, None))

    train(model, field_x, field_y, epochs=3, rate=2e-4)
    (folder / "gesture-v2.tflite").write_bytes(convert(model, calibration))

    # A labelling mistake: rest is filed under "shake", so this model fires on a still wrist.
    train(model, field_x, np.where(field_y == IDLE, SHAKE, field_y), epochs=2, rate=3e-4)
    (folder / "gesture-bad.tflite").write_bytes(convert(model, calibration))

    x, y = dataset(seed=3, count=200, tilt=0.8)
    # Rounded to the steps of an 8-bit sensor, which also keeps the file small.
    np.savez_compressed(folder / "gesture-eval.npz", x=np.round(x * 64) / 64, y=y)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else DEMO_MODELS)
