"""Seeded damage to ONNX and TF.js models."""

import base64
import copy

import numpy as np
import onnx
from google.protobuf.message import Message

INTEGERS = [0, 1, -1, 2, -2, 3, 5, 7, 64, 255, 1000, 65536, 2**31 - 1, -(2**31), 2**32, 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e9, 1e38, float("inf"), float("-inf"), float("nan")]
TEXTS = ["", "x", "../x", "/", "\0", "a" * 300, "*/ fn main() {", "{{ 1 }}", "é", "x:9", "^x"]
JSON_VALUES = [None, True, [], {}, [[]], [None], "1", "-1", str(2**40)]


def damaged_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4) if data else 0):
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data[: rng.randint(0, len(data))] if rng.random() < 0.2 else data)


def damaged_array(rng, array):
    array = np.array(array)
    if array.size and array.dtype.kind in "iuf":
        with np.errstate(all="ignore"):
            value = np.array(rng.choice(FLOATS if array.dtype.kind == "f" else INTEGERS)).astype(array.dtype)
        array.flat[rng.randrange(array.size) if rng.random() < 0.7 else slice(None)] = value
    return rng.choice([array] * 6 + [array[None], array.ravel(), array.ravel()[1:], array.ravel()[:0]])


def _places(message):
    """Each (message, field) that is set."""
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _places(inner)


def _damage_field(rng, message, field, texts):
    value = getattr(message, field.name)
    is_list = not isinstance(value, Message | int | float | str | bytes)
    old = rng.choice(value) if is_list else value
    if is_list and rng.random() < (1 if field.message_type else 0.3):
        return value.append(old) if rng.random() < 0.5 else value.remove(old)
    if field.message_type:
        return message.ClearField(field.name)
    if isinstance(old, bytes):
        new = damaged_bytes(rng, old)
    elif isinstance(old, str):
        new = rng.choice(texts if rng.random() < 0.8 else TEXTS)
    else:
        new = rng.choice(FLOATS if isinstance(old, float) else [*INTEGERS, old + 1, old - 1, rng.randrange(25)])
    return value.__setitem__(rng.randrange(len(value)), new) if is_list else setattr(message, field.name, new)


def damaged_onnx(rng, model, operators):
    model = copy.deepcopy(model)
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        kind, nodes = rng.random(), model.graph.node
        places = [place for node in nodes for place in _places(node)] if kind < 0.65 else list(_places(model))
        attributes = [place for place in places if place[1].name in ("i", "ints", "f", "floats", "s")]
        texts = [name for node in nodes for name in (*node.input, *node.output)] or TEXTS
        try:
            if kind < 0.25 and model.graph.initializer:
                tensor = rng.choice(model.graph.initializer)
                array = damaged_array(rng, onnx.numpy_helper.to_array(tensor))
                tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
            elif kind > 0.88 and nodes:
                rng.choice(nodes).op_type = rng.choice(operators)
            else:
                _damage_field(rng, *rng.choice(attributes if kind < 0.5 and attributes else places), texts)
        except (ValueError, TypeError, LookupError):
            continue  # the field cannot hold that value, or the tensor is damaged already
    data = model.SerializeToString()
    return damaged_bytes(rng, data) if rng.random() < 0.08 else data


def _entries(item):
    for key, value in item.items() if isinstance(item, dict) else enumerate(item) if isinstance(item, list) else ():
        yield item, key, value
        yield from _entries(value)


def damaged_tfjs(rng, model, weights, operators):
    model, data = copy.deepcopy(model), base64.b64decode(weights)
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        entries, kind = list(_entries(model)), rng.random()
        numbers = [entry for entry in entries if type(entry[2]) in (int, float) or entry[1] in ("i", "size")]
        holder, key, old = rng.choice(numbers if kind < 0.35 and numbers else entries)
        if kind < 0.35:
            holder[key] = rng.choice(INTEGERS * 2 + FLOATS)
        elif kind < 0.5:
            data = damaged_array(rng, np.frombuffer(data, np.int32, len(data) // 4)).tobytes()
        elif kind < 0.6 and (nodes := [entry[0] for entry in entries if entry[1] == "op"]):
            rng.choice(nodes)["op"] = rng.choice(operators)
        elif kind < 0.7:
            del holder[key]
        elif kind < 0.88:
            holder[key] = copy.deepcopy(rng.choice([value for _, _, value in entries if type(value) is type(old)]))
        else:
            holder[key] = copy.deepcopy(rng.choice(JSON_VALUES + TEXTS))
    return model, base64.b64encode(data).decode()
