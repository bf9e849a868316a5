"""Looks at what the texture back end did."""

import numpy as np

from tensorweft.runtime import profiling
from tensorweft.tensor.core import node_of


def passes(compute):
    """The value of the tensor that `compute` gives, and the names of the passes that it took."""
    with profiling.profile() as profile:
        value = np.asarray(compute())
    return value, [event.name for event in profile.events if event.category == "kernel"]


def is_packed(tensor):
    return node_of(tensor).data.storage.packed
