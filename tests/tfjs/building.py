"""Writes small graph models."""

import base64
import json

import numpy as np

_TYPES = {"float32": "DT_FLOAT", "int32": "DT_INT32", "bool": "DT_BOOL", "string": "DT_STRING"}


def _dtype(array):
    return "string" if array.dtype == object else array.dtype.name


def _attribute(value):
    """A dict is written as it is."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        entries = [_attribute(item) for item in value]
        return {"list": {kind: [entry[kind] for entry in entries] for kind in (entries[0] if entries else ())}}
    if isinstance(value, str):
        return {"type": value} if value.startswith("DT_") else {"s": base64.b64encode(value.encode()).decode()}
    return {"b": value} if isinstance(value, bool) else {"f": value} if isinstance(value, float) else {"i": str(value)}


def shape(*sizes):
    return {"shape": {"dim": [{"size": str(size)} for size in sizes]}}


def stored(array):
    if array.dtype != object:
        return array.tobytes()
    return b"".join(len(text.encode()).to_bytes(4, "little") + text.encode() for text in array.flat)


class Graph:
    def __init__(self, prefix="", weights=None):
        self.prefix, self.nodes, self.functions = prefix, [], []
        self.weights = {} if weights is None else weights

    def __call__(self, op, *inputs, name=None, **attrs):
        """Adds a node and returns its name. Inputs that are not names become constants."""
        sources = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = name or f"{self.prefix}{op.strip('_')}_{len(self.nodes)}"
        self.nodes.append(
            {"name": name, "op": op, "input": sources, "attr": {k: _attribute(v) for k, v in attrs.items()}}
        )
        return name

    def constant(self, values, *after):
        array = np.asarray(values)
        name = self("Const", *after)
        self.weights[name] = array.astype({"i": np.int32, "f": np.float32}.get(array.dtype.kind, array.dtype))
        return name

    def input(self, name, *sizes, dtype="float32"):
        return self("Placeholder", name=name, dtype=_TYPES[dtype], shape=shape(*sizes))

    def function(self, name, arguments, body):
        """`body` gets a graph and the names of the arguments, a dict of types, and returns names."""
        inner = Graph(f"{name}/", self.weights)
        results = {f"result{at}": source for at, source in enumerate(body(inner, *arguments))}
        signature = {
            "name": name,
            "inputArg": [{"name": argument, "type": _TYPES[dtype]} for argument, dtype in arguments.items()],
            "outputArg": [{"name": result, "type": "DT_FLOAT"} for result in results],
        }
        self.functions += [*inner.functions, {"signature": signature, "nodeDef": inner.nodes, "ret": results}]
        return {"func": {"name": name}}

    def loop(self, frame, initial, constants, condition, body):
        """A loop of TensorFlow 1. `condition` and `body` get the names of the variables and then of the constants."""
        entered = [self("Enter", x, frame_name=frame, is_constant=False) for x in initial]
        fixed = [self("Enter", x, frame_name=frame, is_constant=True) for x in constants]
        merges = [self("Merge", x, f"{frame}/next{at}") for at, x in enumerate(entered)]
        going = self("LoopCond", condition(*merges, *fixed))
        switches = [self("Switch", merge, going) for merge in merges]
        for at, value in enumerate(body(*(self("Identity", f"{switch}:1") for switch in switches), *fixed)):
            self("NextIteration", value, name=f"{frame}/next{at}")
        return [self("Exit", switch) for switch in switches]

    def saved(self, *outputs, **fields):
        """The model's JSON and weights. With `outputs`, it has a signature that lists them."""
        entries = [{"name": name, "shape": x.shape, "dtype": _dtype(x)} for name, x in self.weights.items()]
        topology = {"node": self.nodes, "library": {"function": self.functions}, "versions": {}}
        model = {
            "modelTopology": topology,
            "weightsManifest": [{"paths": ["weights.bin"], "weights": entries}],
            **fields,
        }
        if outputs:
            model["signature"] = {"outputs": {f"output{at}": {"name": name} for at, name in enumerate(outputs)}}
        return {"model": model, "weights": base64.b64encode(b"".join(map(stored, self.weights.values()))).decode()}


def write(folder, model, weights):
    (folder / "model.json").write_text(json.dumps(model))
    (folder / "weights.bin").write_bytes(base64.b64decode(weights))
    return folder
