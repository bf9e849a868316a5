"""Constant folding. Only a small kernel or concatenation may enlarge a constant, so packed weights stay packed."""

from __future__ import annotations

from tensorweft.graph import build
from tensorweft.graph.constant import constant_behind
from tensorweft.graph.derived import derive_node
from tensorweft.graph.node import PRIMITIVES, Node, apply
from tensorweft.graph.sym import Sym

_SMALL_BYTES = 1 << 10
_WORTH_A_LAUNCH_BYTES = 1 << 19
_MOST_STEPS = 128


def _bytes(node: Node) -> int:
    return int(node.size) * node.dtype.itemsize


def _is_symbolic(value: object) -> bool:
    return any(map(_is_symbolic, value)) if isinstance(value, tuple) else isinstance(value, Sym)


def fold(node: Node) -> Node | None:
    if node.kind == "leaf" or not PRIMITIVES[node.op].foldable or _is_symbolic((node.shape, *node.attrs.values())):
        return None
    constants = [data for source in node.inputs if (data := constant_behind(source))]
    if len(constants) < len(node.inputs) or (node.op == "iota" and node.size != 1):
        return None
    small = _bytes(node) <= _SMALL_BYTES
    given = [_bytes(source) for source in node.inputs]
    spares_work = (node.kind == "kernel" or node.op == "concat") and _bytes(node) <= _WORTH_A_LAUNCH_BYTES
    largest = sum(dict(zip(constants, given, strict=True)).values()) if node.op == "concat" else max(given, default=0)
    if not small and (node.op == "reshape" or (_bytes(node) > largest and not spares_work)):
        return None
    # A long chain would overflow the stack, and one that reads each link twice would never end.
    steps = 1 + sum(data.steps for data in constants)
    if not small and steps > _MOST_STEPS:
        return None
    data = derive_node(node, constants)
    data.set_steps(0 if small else steps)
    return Node("const", (), {}, node.shape, node.dtype, data)


def transpose_packed(node: Node, weights: set[Node]) -> Node | None:
    """Move a transpose of unpacked weights down to the packed ones, where it folds.

    An element-wise step gives the same values in any order of axes.
    """
    source = node.inputs[0] if node.op == "transpose" else None
    if source is None or source not in weights or source.kind != "elementwise":
        return None
    operands = []
    for operand in source.inputs:
        padded = build.reshape(operand, (1,) * (source.ndim - operand.ndim) + operand.shape)
        moved = build.transpose(padded, node.attrs["axes"]) if operand.ndim else operand
        operands.append(fold(moved) or transpose_packed(moved, weights) or moved)
    result = apply(source.op, *operands, **source.attrs)
    weights.update([result, *operands])
    return result
