"""Operators that look inside strings, and image decoding. They are host work by nature."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorweft import ops
from tensorweft.errors import ArgumentError, UnsupportedError
from tensorweft.graph import dtypes
from tensorweft.graph.dtypes import DType, HostArray
from tensorweft.onnx import elements
from tensorweft.onnx.registry import operator
from tensorweft.tensor.core import Tensor, node_of
from tensorweft.tensor.host import call_on_host
from tensorweft.tensor.strings import current_strings

_IMAGE_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")


def _on_host(name: str, function: Callable[..., Sequence[HostArray]], *inputs: Tensor) -> list[Tensor]:
    """`function` gets strings as arrays of objects, and may return such arrays."""
    is_text = [elements.element_of(tensor) == elements.STRING for tensor in inputs]

    def run(*arrays: HostArray) -> list[HostArray]:
        table = current_strings()
        results = function(*(table.decode(x) if text else x for x, text in zip(arrays, is_text, strict=True)))
        return [table.encode(result) if result.dtype == object else result for result in results]

    return call_on_host(name, run, inputs)


def _mapped(name: str, function: Callable[..., Any], dtype: Any, *inputs: Tensor) -> Tensor:
    inputs = tuple(map(elements.like, inputs, ops.broadcast_arrays(*inputs)))
    [result] = _on_host(name, lambda *arrays: [np.asarray(np.vectorize(function, [dtype])(*arrays), dtype)], *inputs)
    return _as_text(result) if dtype is object else result


def _as_text(numbers: Tensor) -> Tensor:
    return elements.typed(node_of(numbers), elements.STRING)


def formatted(x: Tensor) -> Tensor:
    def spell(value: Any) -> str:
        if x.dtype.kind != "f":
            return str(int(value))
        return f"{value:.8g}".replace("nan", "NaN").replace("inf", "INF")

    return _mapped("Cast", spell, object, x)


def parsed(x: Tensor, dtype: DType) -> Tensor:
    def read(string: str) -> Any:
        try:
            return dtype.type(
                int(string) if dtype.kind in "iu" and string.strip().lstrip("+-").isdigit() else float(string)
            )
        except (ValueError, OverflowError):
            raise ArgumentError(f"cannot read {string!r} as {dtype}") from None

    return _mapped("Cast", read, dtype, x)


def ranks(x: Tensor) -> Tensor:
    """Integers that compare as the strings do."""
    return _on_host("Unique", lambda strings: [np.unique(strings, return_inverse=True)[1].reshape(strings.shape)], x)[0]


@operator("StringConcat", on_host=True)
def string_concat(x: Tensor, y: Tensor) -> Tensor:
    return _mapped("StringConcat", str.__add__, object, x, y)


@operator("RegexFullMatch", on_host=True)
def regex_full_match(x: Tensor, *, pattern: str = "") -> Tensor:
    try:
        # In RE2, which ONNX prescribes, classes such as \w are ASCII.
        expression = re.compile(pattern, re.ASCII)
    except re.error as error:
        raise UnsupportedError(f"cannot use the pattern {pattern!r}: {error}") from None
    return _mapped("RegexFullMatch", lambda string: expression.fullmatch(string) is not None, bool, x)


@operator("StringSplit", on_host=True)
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Tensor, Tensor]:
    def split(strings: HostArray) -> list[HostArray]:
        rows = [string.split(delimiter or None, maxsplit) for string in strings.flat]
        width = max(map(len, rows), default=0)
        padded = np.array([row + [""] * (width - len(row)) for row in rows], object)
        return [padded.reshape(*strings.shape, width), np.array(list(map(len, rows)), np.int64).reshape(strings.shape)]

    parts, counts = _on_host("StringSplit", split, x)
    return _as_text(parts), counts


@operator("StringNormalizer", on_host=True)
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Tensor:
    cases: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
    change, fold = cases[case_change_action], cases["NONE" if is_case_sensitive else "LOWER"]
    stops = set(map(fold, stopwords))

    def normalize(words: HostArray) -> list[HostArray]:
        kept = [change(word) for word in words.flat if fold(word) not in stops] or [""]
        return [np.array(kept, object).reshape(*words.shape[:-1], -1)]

    return _as_text(*_on_host("StringNormalizer", normalize, x))


@operator("TfIdfVectorizer", on_host=True)
def tf_idf_vectorizer(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    pool = tuple(pool_strings or pool_int64s)
    sections = enumerate(zip(ngram_counts, [*ngram_counts[1:], len(pool)], strict=True), 1)
    grams = [pool[at : at + length] for length, (start, end) in sections for at in range(len(pool))[start:end:length]]
    columns, width = dict(zip(grams, ngram_indexes, strict=True)), max(ngram_indexes) + 1

    def count(tokens: HostArray) -> list[HostArray]:
        counts = np.zeros((*tokens.shape[:-1], width), np.float32)
        for row, totals in zip(np.atleast_2d(tokens).tolist(), np.atleast_2d(counts), strict=True):
            found = Counter(
                tuple(row[start : start + length * gap : gap])
                for length in range(max(min_gram_length, 1), min(max_gram_length, len(row)) + 1)
                for gap in range(1, min(max_skip_count, len(row)) + 2 if length > 1 else 2)
                for start in range(len(row) - (length - 1) * gap)
            )
            for gram in found.keys() & columns.keys():
                totals[columns[gram]] += found[gram]
        return [counts]

    [counts] = _on_host("TfIdfVectorizer", count, x)
    counts = ops.minimum(counts, 1) if mode == "IDF" else counts
    return counts * ops.asarray(weights, dtype=dtypes.float32) if weights and mode != "TF" else counts


@operator("ImageDecoder", on_host=True)
def image_decoder(encoded: Tensor, *, pixel_format: str = "RGB") -> Tensor:
    from PIL import Image

    mode = {"RGB": "RGB", "BGR": "RGB", "Grayscale": "L"}[pixel_format]

    def decode(data: HostArray) -> list[HostArray]:
        try:
            image = Image.open(io.BytesIO(data.tobytes()), formats=_IMAGE_FORMATS).convert(mode)
        except Image.DecompressionBombError as error:
            raise ArgumentError(f"the image is too large to decode: {error}") from None
        except (OSError, SyntaxError, ValueError):
            return [np.empty((0, 0, len(mode)), np.uint8)]  # as ONNX prescribes
        return [np.atleast_3d(np.array(image))]

    [pixels] = call_on_host("ImageDecoder", decode, [encoded], [["height", "width", None]])
    return ops.flip(pixels, axis=-1) if pixel_format == "BGR" else pixels
