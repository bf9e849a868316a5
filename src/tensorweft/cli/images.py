"""Turns image files into a model's input."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

import numpy as np

from tensorweft.errors import ArgumentError, ShapeError
from tensorweft.graph.dtypes import HostArray
from tensorweft.runtime.signature import Port

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class Pixels(StrEnum):
    UNIT = "unit"
    SIGNED = "signed"
    RAW = "raw"
    IMAGENET = "imagenet"


_MEAN_AND_SPREAD = {
    Pixels.UNIT: (0, 1),
    Pixels.SIGNED: (0.5, 0.5),
    Pixels.RAW: (0, 1 / 255),
    Pixels.IMAGENET: ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}


def read_images(files: Sequence[Path], port: Port, sizes: Sequence[int | None], pixels: Pixels) -> HostArray:
    """A batch in `port`'s layout. Where `sizes` leaves a side open, the first image sets it."""
    if len(sizes) != 4 and (len(sizes), len(files)) != (3, 1):
        raise ShapeError(f"input {port.name!r} has the shape {port.shape}, which does not hold {len(files)} image(s)")
    channels_last = sizes[-1] in _MODES and sizes[-3] != 3
    height, width, channels = sizes[-3:] if channels_last else (*sizes[-2:], sizes[-3] or 3)
    if channels not in _MODES or (pixels is Pixels.IMAGENET and channels != 3):
        raise ShapeError(f"input {port.name!r} has {channels} channels, which {pixels} pixels cannot fill")
    images = []
    for file in files:
        images.append(_decoded(file, _MODES[channels], height, width))
        height, width = images[0].shape[:2]
    batch: HostArray = np.stack(images)
    if port.dtype.kind == "f":
        mean, spread = _MEAN_AND_SPREAD[pixels]
        batch = (batch / 255 - np.asarray(mean)) / np.asarray(spread)
    batch = (batch if channels_last else batch.transpose(0, 3, 1, 2)).astype(port.dtype, order="C")
    return batch if len(sizes) == 4 else batch.reshape(batch.shape[1:])


def _decoded(file: Path, mode: str, height: int | None, width: int | None) -> HostArray:
    from PIL import Image, ImageOps

    try:
        with Image.open(file) as stored:
            stored.load()
            image: Image.Image = stored
            with suppress(SyntaxError, struct.error):  # damaged metadata does not spoil the pixels
                image = ImageOps.exif_transpose(stored)
            # Converting would make 16-bit pixels white, and fractions black.
            if image.mode.startswith("I;16") or (image.mode == "I" and stored.format in ("PNG", "PPM")):
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            elif image.mode == "F" and np.asarray(image).max() <= 1:
                image = Image.fromarray(np.rint(np.asarray(image) * 255))
            image = ImageOps.fit(image.convert(mode), (width or image.width, height or image.height))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ArgumentError(f"{file} is not a .npy, .npz or .pb file, or a readable image: {error}") from error
    return np.atleast_3d(np.asarray(image))
