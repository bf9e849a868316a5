"""Seeded arrays. They are part of the recorded questions, so they come from NumPy's frozen generator."""

import numpy as np


def floats(*shape, low=-2.0, high=2.0, seed=0):
    return np.random.RandomState([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def integers(*shape, low=0, high=5, seed=0):
    return np.random.RandomState([seed, *shape]).randint(low, high, shape).astype(np.int32)


def i32(values):
    return np.array(values, np.int32)


def f32(values):
    return np.array(values, np.float32)


def strings(values):
    return np.array(values, object)
