"""A model's settings. Each is checked as it is read, and an error names its key."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

from tensorweft.errors import ModelError, UnsupportedError

CHECKPOINT = "model*.safetensors"  # the files that a `config.json` describes
_LARGEST_SIZE = 2**31 - 1
_LARGEST_NUMBER = 3e38  # of float32


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < _LARGEST_NUMBER


def _is_size(value: Any) -> bool:
    return type(value) is int and 0 < value <= _LARGEST_SIZE


class Config:
    """`place` names the file. `spell` gives a key as that file has it. A key whose value is null counts as absent."""

    def __init__(self, values: Mapping[str, Any], place: str, spell: Callable[[str], str] = str) -> None:
        self.values, self.place, self._spell = values, place, spell

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def with_defaults(self, defaults: Mapping[str, Any]) -> Config:
        return Config({**defaults, **self.values}, self.place, self._spell)

    def read(self, key: str, is_valid: Callable[[Any], object], expected: str, default: Any = None) -> Any:
        if key not in self:
            if default is None:
                raise ModelError(f"{self.place} lacks the entry {self._spell(key)!r}")
            return default
        if not is_valid(self.values[key]):
            raise self.invalid(key, expected)
        return self.values[key]

    def size(self, key: str, default: int | None = None) -> int:
        return int(self.read(key, _is_size, "a whole number above zero", default))

    def count(self, key: str, default: int = 0) -> int:
        """A size that may be zero."""
        return int(self.read(key, lambda value: type(value) is int and _is_size(value + 1), "a whole number", default))

    def number(self, key: str, default: float | None = None) -> float:
        return float(self.read(key, is_number, "a number above zero", default))

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self.read(key, lambda value: value in (False, True), "true or false", default))

    def choice(self, key: str, known: Collection[str], default: str | None = None) -> str:
        word = str(self.read(key, lambda value: isinstance(value, str), "a string", default))
        if word not in known:
            raise self.unsupported(key, f"only {', '.join(known)} are")
        return word

    def items(self, key: str, is_valid: Callable[[Any], object], expected: str, count: int | None = None) -> list[Any]:
        """A list of `count` items, or of any number."""

        def is_valid_list(value: Any) -> bool:
            return isinstance(value, list) and count in (None, len(value)) and all(map(is_valid, value))

        return list(self.read(key, is_valid_list, f"a list of {'' if count is None else f'{count} '}{expected}"))

    def section(self, key: str) -> Config:
        values = self.read(key, lambda value: isinstance(value, dict), "an object", {})
        return Config(values, self.place, lambda inner: self._spell(f"{key}.{inner}"))

    def invalid(self, key: str, expected: str) -> ModelError:
        return ModelError(f"{self.place}: {self._spell(key)!r} must be {expected}, not {self._show(key)}")

    def unsupported(self, key: str, reason: str = "") -> UnsupportedError:
        message = f"{self.place}: {self._spell(key)!r} is {self._show(key)}, which is not supported"
        return UnsupportedError(f"{message}; {reason}" if reason else message)

    def _show(self, key: str) -> str:
        return reprlib.repr(self.values.get(key))


def text_config(config: Config) -> Config:
    """The settings of the language model. Refuses quantised checkpoints, but for gpt-oss's own format."""
    for key in ("quantization_config", "quantization", "compression_config"):
        if key in config and config.section(key).values.get("quant_method") != "mxfp4":
            method = config.section(key).values.get("quant_method") or (
                "mlx" if "group_size" in config.section(key) else key
            )
            raise UnsupportedError(
                f"{config.place}: checkpoints quantised with {method!r} ({key!r}) are not supported; "
                "load a GGUF file, or the unquantised checkpoint with bits=4 or bits=8"
            )
    if config.values.get("model_type") == "gemma3":
        return config.section("text_config").with_defaults({"model_type": "gemma3_text"})
    return config
