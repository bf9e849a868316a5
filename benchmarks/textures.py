"""Times MobileNetV2 and a matrix product in packed textures, in unpacked ones, and in compute shaders."""

from __future__ import annotations

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np

import tensorweft as tw
from benchmarks import matmul
from benchmarks.tfjs import mobilenet_v2, write_onnx
from benchmarks.timing import relative_l2, sample
from tensorweft.runtime import devices

_DEVICES = ("texture", "texture-unpacked", "webgpu")


def _time_model(file: Path, images: np.ndarray, seconds: float) -> tuple[float, np.ndarray]:
    session = tw.InferenceSession(file)

    def run(batch: np.ndarray) -> np.ndarray:
        return session.run(None, {"input": batch})[0]

    logits = run(images)
    return statistics.median(sample(run, [images], seconds)), logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--devices", nargs="+", default=_DEVICES, help="as TENSORWEFT_DEVICE names them")
    parser.add_argument("--batches", nargs="+", type=int, default=(1, 16), help="of images")
    parser.add_argument("--image", type=int, default=224, help="height and width, a multiple of 32")
    parser.add_argument("--matrix", type=int, default=1024, help="size of every side")
    parser.add_argument("--seconds", type=float, default=0.5, help="spent on each measurement")
    arguments = parser.parse_args()

    shape = (max(arguments.batches), 3, arguments.image, arguments.image)
    images = np.random.default_rng(1).standard_normal(shape, np.float32)
    with tempfile.TemporaryDirectory() as folder:
        file = write_onnx(mobilenet_v2(arguments.image), Path(folder, "model.onnx"))
        with devices.using(devices.open_device("cpu")):
            expected = tw.InferenceSession(file).run(None, {"input": images[:1]})[0]
        for choice in arguments.devices:
            with devices.using(devices.open_device(choice)):
                print(tw.default_device().name)
                product = matmul.measure(arguments.matrix, "float32", arguments.seconds)
                print(f"  {arguments.matrix}³ product: {product['ms']:.3f} ms, error {product['error']:.1e}")
                for batch in arguments.batches:
                    seconds, logits = _time_model(file, images[:batch], arguments.seconds)
                    error = relative_l2(logits[:1], expected)
                    print(f"  MobileNetV2, batch {batch}: {seconds * 1e3:.2f} ms, error {error:.1e}", flush=True)


if __name__ == "__main__":
    main()
