"""Train a small convolutional network on scikit-learn's 8×8 digits: `python examples/train_digits.py`."""

import math

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tensorweft as tw
from tensorweft import nn

EPOCHS, BATCH, PEAK_RATE, MOMENTUM = 8, 32, 0.08, 0.9
LAYERS = {"first": (3, 3, 1, 12), "second": (3, 3, 12, 24), "dense": (2 * 2 * 24, 10)}


def initial_parameters(key):
    return {
        name: (tw.random.normal(own, shape, std=math.sqrt(2 / math.prod(shape[:-1]))), tw.zeros(shape[-1]))
        for (name, shape), own in zip(LAYERS.items(), tw.random.split(key, len(LAYERS)), strict=True)
    }


@tw.jit
def predict(parameters, images):
    x = images
    for name in ("first", "second"):
        x = nn.max_pool(nn.relu(nn.conv(x, *parameters[name], padding="same")), 2)
    weights, bias = parameters["dense"]
    return x.reshape(x.shape[0], -1) @ weights + bias


def loss_of(parameters, images, labels):
    return nn.cross_entropy(predict(parameters, images), labels, label_smoothing=0.05)


@tw.jit
def step(parameters, velocities, images, labels, rate):
    loss, gradients = tw.value_and_grad(loss_of)(parameters, images, labels)
    velocities = tw.tree_map(lambda v, g: MOMENTUM * v + g, velocities, gradients)
    return tw.tree_map(lambda p, v: p - rate * v, parameters, velocities), velocities, loss


def train(images, labels, key):
    start_key, order_key = tw.random.split(key)
    parameters = initial_parameters(start_key)
    velocities = tw.tree_map(tw.zeros_like, parameters)
    starts = range(0, len(images) - BATCH + 1, BATCH)
    for epoch in range(EPOCHS):
        order = np.asarray(tw.random.permutation(tw.random.fold_in(order_key, epoch), len(images)))
        for start in starts:
            progress = epoch + (start + BATCH) / len(images)
            # As a NumPy scalar the rate is data; each new Python float would be traced anew.
            rate = np.float32(PEAK_RATE * min(progress, 1 - progress / EPOCHS))
            batch = order[start : start + BATCH]
            parameters, velocities, loss = step(parameters, velocities, images[batch], labels[batch], rate)
        print(f"epoch {epoch + 1}: loss {float(loss):.3f}")
    return parameters


def main():
    digits = load_digits()
    images = (digits.images[..., None] / 8 - 0.6).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.25, random_state=0, stratify=digits.target
    )
    parameters = train(train_images, train_labels, tw.random.key(0))
    correct = tw.argmax(predict(parameters, test_images), axis=1) == test_labels
    accuracy = int(tw.sum(correct)) / len(test_labels)
    print(f"test accuracy {accuracy:.1%} on {tw.default_device().name}")
    return accuracy


if __name__ == "__main__":
    main()
