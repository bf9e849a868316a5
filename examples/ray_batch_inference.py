"""Batch inference on Ray Data, with one copy of an ONNX model in each worker.

python examples/ray_batch_inference.py model.onnx rows/ results/ --address auto --workers 4 --gpus-per-worker 1

`rows/` holds Parquet files with a column for each input of the model. Needs `ray[data]` and a running cluster.
"""

import argparse

import numpy as np
import ray

import tensorweft as tw


class Predictor:
    def __init__(self, model: ray.ObjectRef) -> None:
        # WebGPU ignores CUDA_VISIBLE_DEVICES, through which Ray hands out GPUs, so the adapter is chosen here.
        gpus = ray.get_gpu_ids()
        with tw.use_device(int(gpus[0]) if gpus else None):
            self._session = ray.get(model)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        # A column of lists comes as an array of arrays.
        feeds = {port.name: np.stack(list(batch[port.name])) for port in self._session.get_inputs()}
        names = [port.name for port in self._session.get_outputs()]
        return batch | dict(zip(names, self._session.run(names, feeds), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("rows")
    parser.add_argument("results")
    parser.add_argument("--address", required=True, help="of the Ray cluster, or 'auto'")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--gpus-per-worker", type=float, default=0)
    parser.add_argument("--batch-size", type=int, default=64)
    options = parser.parse_args()

    ray.init(address=options.address)
    # The driver needs no GPU, and the workers need no file: a pickled session holds the whole model.
    model = ray.put(tw.InferenceSession(options.model, device="cpu"))
    results = ray.data.read_parquet(options.rows).map_batches(
        Predictor,
        fn_constructor_args=[model],
        batch_size=options.batch_size,
        compute=ray.data.ActorPoolStrategy(size=options.workers),
        num_gpus=options.gpus_per_worker,
    )
    results.write_parquet(options.results)


if __name__ == "__main__":
    main()
