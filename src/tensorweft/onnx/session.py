"""`InferenceSession`: onnxruntime's interface to an imported model.

The `onnx` package, the operators and the runtime are slow to import, so that is done while the device opens.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from tensorweft.errors import ArgumentError
from tensorweft.graph.dtypes import HostArray
from tensorweft.kernels.options import Options, means_half
from tensorweft.models.startup import load_while_device_opens
from tensorweft.onnx.descriptions import ModelMetadata, ValueInfo
from tensorweft.runtime.saving import as_path

if TYPE_CHECKING:
    from tensorweft.models.runner import ModelRunner
    from tensorweft.onnx.importer import ModelSource, OnnxModel
    from tensorweft.tensor.core import Tensor


class InferenceSession:
    """An ONNX model, with onnxruntime's methods. Threads may share one.

    `precision="float16"` lets a float32 model store and multiply its matrices as float16. `autotune=False`
    keeps to the default kernels. onnxruntime's `sess_options`, `providers` and `provider_options` are
    accepted so that existing calls work, and have no effect. `device` is anything that `tw.get_device` takes.

    A pickled session holds the whole model, and starts on the default device of the process that loads it.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        *,
        precision: Literal["float32", "float16"] = "float32",
        autotune: bool = True,
        device: Any = None,
    ) -> None:
        self._start(path_or_bytes, None, Options(half_precision=means_half(precision), autotune=autotune), device)

    def __getstate__(self) -> tuple[Any, ...]:
        model, options = self._model, self._runner.options
        return model.proto.SerializeToString(), model.read_files(), options.half_precision, options.autotune

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        model, files, half_precision, autotune = state
        self._start(model, files, Options(half_precision=half_precision, autotune=autotune), None)

    def _start(self, source: ModelSource, files: Mapping[str, HostArray] | None, options: Options, device: Any) -> None:
        def read() -> OnnxModel:
            from tensorweft.onnx.importer import OnnxModel

            model: OnnxModel = OnnxModel(source, files)
            return model

        self._open(read, options, device)

    def _open(self, read: Callable[[], OnnxModel], options: Options, device: Any) -> None:
        self._model, opened = load_while_device_opens(read, device)
        from tensorweft.models.runner import ModelRunner
        from tensorweft.onnx.decoders import adapt_for_decoding

        on_host, on_device = adapt_for_decoding(self._model)
        self._runner = ModelRunner(on_host, opened, options)
        self._device_runner = self._runner if on_device is on_host else ModelRunner(on_device, opened, options)
        self._outputs = tuple(port.name for port in self._model.outputs)
        self._known_outputs = set(self._outputs)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: object = None
    ) -> list[Any]:
        """The named outputs, or all of them, as NumPy arrays."""
        return self._runner.run(input_feed, self._validate_outputs(output_names))[1]

    async def run_async(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """`run` in a worker thread, so that the event loop goes on. Leave the feeds unchanged until it ends."""
        import asyncio  # whoever awaits this has paid for the import already

        return await asyncio.to_thread(self.run, output_names, input_feed)

    def run_on_device(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        weights: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        """Like `run`, but the outputs are Tensors that stay on the device, ready to be fed again.

        A decoder's keys and values grow in place when each step's outputs are fed to the next. Under `jit`, `grad` and
        `vmap`, the model becomes part of the caller's function. `weights` stand in for some of `get_weights()`.
        """
        from tensorweft.models import inlining

        outputs = self._validate_outputs(output_names)
        if inlining.needs_inlining(input_feed, weights):
            return inlining.run_inline(self._model, input_feed, outputs, weights)
        return self._device_runner.run(input_feed, outputs, on_device=True)[1]

    def get_weights(self) -> dict[str, Tensor]:
        """The float initializers of the model's main graph, by name."""
        from tensorweft.models import inlining

        return inlining.list_weights(self._model)

    def save(self, path: str | os.PathLike[str], weights: Mapping[str, Any] | None = None) -> None:
        """Write the model as one ONNX file, with `weights` in the place of some of `get_weights()`."""
        from tensorweft.models import inlining

        self._model.save(as_path(path), inlining.read_weights(self._model, weights))

    def tune(self, input_feed: Mapping[str, Any]) -> None:
        """Measure kernel variants for inputs of these sizes now. The winners are kept on disk."""
        self._runner.run(input_feed, self._outputs, tune=True)

    def get_inputs(self) -> list[ValueInfo]:
        return [value for value in self._model.describe_inputs() if value.name not in self._model.graph.weights]

    def get_outputs(self) -> list[ValueInfo]:
        return self._model.describe_outputs()

    def get_overridable_initializers(self) -> list[ValueInfo]:
        """Inputs that have a stored value, and need no feed."""
        return [value for value in self._model.describe_inputs() if value.name in self._model.graph.weights]

    def get_modelmeta(self) -> ModelMetadata:
        model = self._model.proto
        return ModelMetadata(
            producer_name=model.producer_name,
            graph_name=model.graph.name,
            domain=model.domain,
            description=model.doc_string,
            graph_description=model.graph.doc_string,
            version=model.model_version,
            custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
        )

    def get_providers(self) -> list[str]:
        """The name of the device."""
        return [self._runner.device.name]

    def _validate_outputs(self, output_names: Sequence[str] | None) -> tuple[str, ...]:
        if output_names is None:
            return self._outputs
        if not isinstance(output_names, Iterable):
            raise ArgumentError(f"output_names must be a list of names or None, not {output_names!r}")
        outputs = tuple(output_names)
        for name in outputs:
            if not isinstance(name, str) or name not in self._known_outputs:
                raise ArgumentError(f"the model has no output {name!r}, only {', '.join(map(repr, self._outputs))}")
        return outputs or self._outputs


def device_runner_of(session: InferenceSession) -> ModelRunner:
    """What `run_on_device` uses, for other parts of the package to build on."""
    return session._device_runner
