"""A GGUF file as a checkpoint: its settings and its tensors under the names that transformers gives them."""

from __future__ import annotations

import math
import re
from typing import Any

import gguf
import numpy as np

from tensorweft.errors import ModelError, UnsupportedError
from tensorweft.generate.checkpoints.config import Config
from tensorweft.generate.checkpoints.ggml_blocks import SPLITTERS
from tensorweft.generate.checkpoints.gguf_file import GgufFile, GgufTensor
from tensorweft.generate.checkpoints.interface import Checkpoint, Projection
from tensorweft.generate.checkpoints.packing import GgufBlocks, StoredMatrix
from tensorweft.graph.dtypes import HostArray

# By architecture. Mistral and Mixtral are stored as llama.
_MODEL_TYPES = {
    name: name for name in ("llama", "qwen2", "qwen3", "gemma2", "phi3", "smollm3", "granite", "olmo2", "lfm2")
}
_MODEL_TYPES |= {"qwen3moe": "qwen3_moe", "gemma3": "gemma3_text", "gpt-oss": "gpt_oss"}
_PAIRS_NEIGHBOURS = ("llama", "smollm3", "granite")  # the converter reorders their queries and keys
_ROPE = "rope_parameters."
# Each key of transformers, and GGUF's after the architecture's name.
_KEYS = {
    "num_hidden_layers": "block_count",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "max_position_embeddings": "context_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "norm_eps": "attention.layer_norm_rms_epsilon",
    "sliding_window": "attention.sliding_window",
    "sliding_window_pattern": "attention.sliding_window_pattern",
    "no_rope_layers": "attention.rope_pattern",
    "attention_multiplier": "attention.scale",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "embedding_multiplier": "embedding_scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
    "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "conv_L_cache": "shortconv.l_cache",
    "rope_local_base_freq": "rope.freq_base_swa",
    f"{_ROPE}rope_theta": "rope.freq_base",
    f"{_ROPE}rotary_dim": "rope.dimension_count",
    f"{_ROPE}rope_type": "rope.scaling.type",
    f"{_ROPE}factor": "rope.scaling.factor",
    f"{_ROPE}original_max_position_embeddings": "rope.scaling.original_context_length",
    f"{_ROPE}attention_factor": "rope.scaling.yarn_attn_factor",
    f"{_ROPE}extra_attention_factor": "rope.scaling.attn_factor",
    f"{_ROPE}beta_fast": "rope.scaling.yarn_beta_fast",
    f"{_ROPE}beta_slow": "rope.scaling.yarn_beta_slow",
    f"{_ROPE}truncate": "rope.scaling.yarn_truncate",
}
# An unknown key in one of these groups may change the results. The last ones listed cannot.
_GROUPS_THAT_MATTER = ("attention.", "rope.", "expert_")
_HARMLESS = ("attention.value_length", "attention.causal", "rope.scaling.finetuned", "attention.layer_norm_epsilon")
_ROTARY_TENSORS = {"rope_freqs": "divisors", "rope_factors_short": "short_factor", "rope_factors_long": "long_factor"}
_GEMMA_27B_LAYERS = {"gemma2": 46, "gemma3": 62}


class GgufCheckpoint(Checkpoint):
    stores_whole_gains = True

    def __init__(self, file: GgufFile) -> None:
        self._file, self._used = file, set[str]()
        architecture = file.metadata.choice("general.architecture", _MODEL_TYPES)
        self.pairs_neighbours = architecture in _PAIRS_NEIGHBOURS
        self._names = gguf.get_tensor_name_map(
            {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}[architecture], 1
        )
        self.config = self._translate_settings(architecture)

    def has(self, name: str) -> bool:
        return self._translate_name(name) in self._file.tensors

    def array(self, name: str, *shape: int) -> HostArray:
        return _dequantize(self._find(name, shape)).reshape(shape)

    def matrix(self, name: str, outputs: int, inputs: int) -> StoredMatrix:
        return _as_matrix(self._find(name, (outputs, inputs)), outputs, inputs)

    def projection(self, name: str, outputs: int, inputs: int, biased: bool = False) -> Projection:
        """No setting says whether there is a bias."""
        return super().projection(name, outputs, inputs, self.has(f"{name}.bias"))

    def experts(self, name: str, part: str, count: int, outputs: int, inputs: int) -> Projection:
        stack = _as_matrix(self._find(f"{name}.{part}.weight", (count, outputs, inputs)), count * outputs, inputs)
        bias = self.array(f"{name}.{part}.bias", count, outputs) if self.has(f"{name}.{part}.bias") else None
        return Projection([stack.rows(at * outputs, outputs) for at in range(count)], bias)

    def refuse_unread_tensors(self) -> None:
        if unread := sorted(self._file.tensors.keys() - self._used):
            raise UnsupportedError(f"{self.config.place} has a tensor {unread[0]!r} that its architecture does not use")

    def _translate_name(self, name: str) -> str:
        layer = re.search(r"(?<=\.)\d+(?=\.)", name)
        module, suffix = re.fullmatch(r"(.*?)(\.weight|\.bias|)", name).groups()  # type: ignore[union-attr]
        stored = self._names.get_name(module.replace(f".{layer[0]}.", ".0.") if layer else module) or module
        return (stored.replace(".0.", f".{layer[0]}.") if layer else stored) + (suffix or ".weight")

    def _find(self, name: str, shape: tuple[int, ...]) -> GgufTensor:
        stored = self._translate_name(name)
        if stored not in self._file.tensors:
            raise ModelError(f"{self.config.place} has no tensor {stored} of shape {list(shape)}")
        tensor = self._file.tensors[stored]
        if tensor.kind.name not in SPLITTERS:
            raise UnsupportedError(
                f"{self.config.place}: the tensor {stored} is {tensor.kind.name}, which is not supported; "
                f"only {', '.join(SPLITTERS)} are"
            )
        self.check_shape(stored, tensor.shape, shape)
        self._used.add(stored)
        return tensor._replace(shape=shape) if shape[-1] == 1 or tensor.shape[-1] == 1 else tensor

    def _translate_settings(self, architecture: str) -> Config:
        metadata, prefix = self._file.metadata, f"{architecture}."
        own = {key.removeprefix(prefix): value for key, value in metadata.values.items() if key.startswith(prefix)}
        for key, value in own.items():
            if key.startswith(_GROUPS_THAT_MATTER) and value and key not in (*_KEYS.values(), *_HARMLESS):
                raise metadata.unsupported(prefix + key)
        if not metadata.flag(f"{prefix}attention.causal", True):
            raise metadata.unsupported(f"{prefix}attention.causal", "such a model does not generate text")
        found = {key: own[stored] for key, stored in _KEYS.items() if stored in own}
        values = {key: value for key, value in found.items() if not key.startswith(_ROPE)}
        values["rope_parameters"] = self._translate_rotary(architecture, found)
        embedding = self._file.tensors.get("token_embd.weight")
        if embedding is None:
            raise ModelError(f"{metadata.place} has no tensor token_embd.weight")
        values |= {"model_type": _MODEL_TYPES[architecture], "vocab_size": embedding.shape[0]}
        config = Config(values, metadata.place, lambda key: prefix + _KEYS.get(key, key))
        values |= _implied_settings(architecture, config)
        return config

    def _translate_rotary(self, architecture: str, found: dict[str, Any]) -> dict[str, Any]:
        rotary = {key.removeprefix(_ROPE): value for key, value in found.items() if key.startswith(_ROPE)}
        for name, key in _ROTARY_TENSORS.items():
            if (tensor := self._file.tensors.get(f"{name}.weight")) and tensor.kind.name in SPLITTERS:
                rotary[key] = _dequantize(tensor).ravel().tolist()
                self._used.add(tensor.name)
        if "long_factor" in rotary:
            rotary |= {"rope_type": "longrope", "attention_factor": 1.0}  # the whole of it is in the extra factor
        elif rotary.get("rope_type") == "none" or not rotary.get("factor"):
            rotary["rope_type"] = "default"
        if architecture == "gpt-oss":
            rotary.setdefault("truncate", False)
        return {"rope_type": "linear", "rope_theta": 1e4} | rotary


def _implied_settings(architecture: str, config: Config) -> dict[str, Any]:
    """What GGUF leaves to the reader."""
    layers, implied = config.size("num_hidden_layers"), dict[str, Any]()
    if isinstance(pattern := config.values.get("sliding_window_pattern"), list):
        implied["layer_types"] = ["sliding_attention" if slides else "full_attention" for slides in pattern]
    if architecture != "gemma2":
        implied["sliding_window"] = config.count("sliding_window") or None
    if architecture == "olmo2" and implied["sliding_window"]:
        raise config.unsupported("sliding_window", "it marks OLMo 3")
    if architecture == "llama" and config.count("num_local_experts"):
        implied["model_type"] = "mixtral"
    if architecture == "qwen3moe":
        implied["norm_topk_prob"] = True
    if architecture == "gpt-oss":
        implied["intermediate_size"] = config.size("moe_intermediate_size")
    if architecture in _GEMMA_27B_LAYERS:
        by_width = config.size("hidden_size") / config.size("num_attention_heads")
        is_27b = layers == _GEMMA_27B_LAYERS[architecture]
        implied["query_pre_attn_scalar"] = by_width if is_27b else config.number("head_dim", by_width)
    if architecture == "lfm2":
        heads = config.items("num_key_value_heads", lambda count: type(count) is int, "whole numbers", layers)
        implied["layer_types"] = ["full_attention" if count else "conv" for count in heads]
        implied |= {"num_key_value_heads": max(heads), "block_auto_adjust_ff_dim": False}
    return implied


def _dequantize(tensor: GgufTensor) -> HostArray:
    rows = math.prod(tensor.shape[:-1])
    if not math.prod(tensor.shape):
        return np.zeros(0, np.float32)
    with np.errstate(all="ignore"):
        return np.asarray(gguf.dequantize(tensor.read_blocks(0, rows).reshape(rows, -1), tensor.kind), np.float32)


def _as_matrix(tensor: GgufTensor, outputs: int, inputs: int) -> StoredMatrix:
    name, (weights, size) = tensor.kind.name, gguf.GGML_QUANT_SIZES[tensor.kind]
    split = SPLITTERS[name]
    blocks = GgufBlocks(tensor.kind.value, weights, size, tensor.read_blocks) if weights > 1 else None
    return StoredMatrix(name, outputs, inputs, lambda start, stop: split(tensor.read_blocks(start, stop)), blocks)
