"""Runs a user's own WGSL on Tensors."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from tensorweft.errors import ArgumentError
from tensorweft.graph.node import apply, labelled
from tensorweft.ops.arguments import Operand, ShapeLike, as_dtype, as_node, as_shape
from tensorweft.ops.custom_source import check_source
from tensorweft.runtime.tracing import current_tracer
from tensorweft.tensor import pending
from tensorweft.tensor.core import Tensor

_IDENTIFIER = re.compile(r"[A-Za-z]\w*", re.ASCII)
# Names that the generated part of the shader uses.
_TAKEN = re.compile(r"index|out|main|work|sizes|status|[tv]\d+(_\d+)?|.*_(out|size|shape|t\d+)")


def custom_kernel(
    body: str, inputs: Sequence[str] = (), *, header: str = "", name: str = "custom_kernel"
) -> Callable[..., Tensor]:
    """A function that takes one tensor for each name in `inputs`, and computes each result element by `body`.

    `body` is WGSL that returns the element at the row-major position `index`. For an input `x` it can call
    `x(position)`, which is zero out of range, `x_size()` and `x_shape(axis)`; for the result, `out_size()` and
    `out_shape(axis)`. `header` holds helper functions and constants. The new function's `shape` and `dtype`
    keywords describe the result, and default to those of the first input.
    """
    if not all(isinstance(text, str) for text in (body, header, name)):
        raise ArgumentError("the body, header and name of a custom kernel must be strings")
    check_source(f"{header}\n;{body}")
    names = tuple(inputs.replace(",", " ").split() if isinstance(inputs, str) else inputs)
    for given in names:
        if not isinstance(given, str) or not _IDENTIFIER.fullmatch(given) or _TAKEN.fullmatch(given):
            raise ArgumentError(f"{given!r} cannot name an input of a custom kernel")
    if len(set(names)) < len(names):
        raise ArgumentError(f"the inputs {names} of a custom kernel repeat a name")

    def run(*tensors: Operand, shape: ShapeLike | None = None, dtype: Any = None) -> Tensor:
        if len(tensors) != len(names):
            raise ArgumentError(f"{name} takes {len(names)} tensors ({', '.join(names)}), not {len(tensors)}")
        if shape is None and not tensors:
            raise ArgumentError(f"{name} has no inputs, so it needs a shape")
        nodes = list(map(as_node, tensors))
        with labelled(name):
            result = apply(
                "custom",
                *nodes,
                names=names,
                body=body,
                header=header,
                shape=nodes[0].shape if shape is None else as_shape(shape),
                dtype=nodes[0].dtype if nodes and dtype is None else as_dtype(dtype),
            )
        if current_tracer() is None:
            # At once, so that a mistake in the WGSL raises here and not from unrelated pending work.
            pending.values([result])
        return Tensor(result)

    return run
