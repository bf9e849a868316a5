"""Builds PyTorch models with seeded random weights and writes them as ONNX."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import nn

from benchmarks.catalog import Architecture, Images


class ImageModel(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.body(pixel_values=pixel_values)[0]


class TextModel(nn.Module):
    """Makes the additive mask itself: the one `transformers` builds has operators that bar the peer's graph capture."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        dtype = self.body.dtype
        bias = (1.0 - attention_mask[:, None, None, :].to(dtype)) * torch.finfo(dtype).min
        return self.body(input_ids=input_ids, attention_mask=bias)[0]


@torch.no_grad()
def _randomise(model: nn.Module, convolution_gain: float) -> None:
    """Default initialisation leaves biases at 0 and gains at 1, where a kernel could ignore them unnoticed."""
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d) and name == "weight":
                gain = 1.0 if isinstance(module, nn.Linear) else convolution_gain
                parameter.normal_(0, gain * parameter[0].numel() ** -0.5)
            elif name == "weight" and parameter.ndim == 1:
                parameter.uniform_(0.7, 1.3)
            else:
                parameter.normal_(0, 0.1)
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.6, 1.4)


def build(architecture: Architecture) -> nn.Module:
    model_class = getattr(transformers, architecture.model_class)
    body = model_class(model_class.config_class(**architecture.config))
    torch.manual_seed(0)
    _randomise(body, architecture.convolution_gain)
    return (ImageModel if isinstance(architecture.inputs, Images) else TextModel)(body).eval()


def write(architecture: Architecture, precision: str, folder: Path, threads: int) -> None:
    torch.set_num_threads(threads)
    model = build(architecture)
    if precision == "float32":
        torch.save(model, architecture.torch_file(folder))
    model.body.set_attn_implementation("eager")
    dtype = getattr(torch, precision)
    sizes = {"batch": 1} if isinstance(architecture.inputs, Images) else {"batch": 2, "length": 9}
    feeds = architecture.inputs.draw(np.random.default_rng(0), **sizes)
    examples = [torch.from_numpy(array) for array in feeds.values()]
    file = architecture.onnx_file(folder, precision)
    partial = file.with_suffix(".partial")
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            model.to(dtype),
            tuple(example.to(dtype) if example.is_floating_point() else example for example in examples),
            partial,
            input_names=list(feeds),
            output_names=["output"],
            dynamic_axes=architecture.inputs.axes,
            opset_version=17,
            dynamo=False,  # several times quicker than the newer exporter
        )
    partial.replace(file)
