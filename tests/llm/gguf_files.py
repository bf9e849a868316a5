"""Writes GGUF files from checkpoints, in the conventions of llama.cpp's converter."""

import json

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors.numpy import load_file

ARCHITECTURES = {
    "mistral": "llama",
    "mixtral": "llama",
    "qwen3_moe": "qwen3moe",
    "gemma3_text": "gemma3",
    "gpt_oss": "gpt-oss",
}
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
    "attention_multiplier": "attention.scale",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "embedding_multiplier": "embedding_scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
    "num_experts": "expert_count",
    "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "conv_L_cache": "shortconv.l_cache",
}


def _rotary(config, architecture):
    """The settings, and the tensors."""
    rope = config.get("rope_parameters") or {"rope_theta": float(config["rope_theta"])}
    rope = rope.get("full_attention", rope)
    kind, original = rope.get("rope_type"), rope.get("original_max_position_embeddings")
    width = int(
        (config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])
        * rope.get("partial_rotary_factor", 1)
    )
    settings, tensors = {"rope.freq_base": rope["rope_theta"], "rope.dimension_count": width}, {}
    if kind in ("linear", "yarn"):
        settings |= {"rope.scaling.type": kind, "rope.scaling.factor": rope["factor"]}
    if kind in ("yarn", "longrope"):
        settings["rope.scaling.original_context_length"] = original
    if kind == "longrope":
        settings["rope.scaling.attn_factor"] = float(
            np.sqrt(np.log(config["max_position_embeddings"]) / np.log(original))
        )
        tensors = {f"rope_factors_{length}.weight": rope[f"{length}_factor"] for length in ("long", "short")}
    if kind == "llama3":
        turns = original * rope["rope_theta"] ** (-np.arange(0, width, 2) / width) / (2 * np.pi)
        kept = np.clip((turns - rope["low_freq_factor"]) / (rope["high_freq_factor"] - rope["low_freq_factor"]), 0, 1)
        tensors = {"rope_freqs.weight": 1 / ((1 - kept) / rope["factor"] + kept)}
    return settings, tensors


def _converted(name, x, config, architecture):
    """Yields tensors under the names that `gguf` can map."""
    if ".experts." in name and architecture == "gpt-oss":
        x, leaf = (x, "bias") if name.endswith("_bias") else (x.swapaxes(1, 2), "weight")
        parts = {"down_proj": x} if "down_proj" in name else {"gate_proj": x[:, 0::2], "up_proj": x[:, 1::2]}
        yield from ((f"{name.rpartition('.')[0]}.{part}.{leaf}", values) for part, values in parts.items())
    elif architecture in ("llama", "smollm3", "granite") and ("q_proj" in name or "k_proj" in name):
        heads = config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"]
        yield name, x.reshape(heads, 2, -1, *x.shape[1:]).swapaxes(1, 2).reshape(x.shape)
    else:
        is_shifted = architecture.startswith("gemma") and name.endswith("norm.weight")
        yield name + ".weight" * name.endswith("sinks"), np.squeeze(x + 1 if is_shifted else x)


def convert(folder):
    """The architecture, the metadata and the float32 tensors."""
    config = json.loads((folder / "config.json").read_text())
    architecture = ARCHITECTURES.get(config["model_type"], config["model_type"])
    settings, tensors = _rotary(config, architecture)
    settings |= {stored: config[key] for key, stored in _KEYS.items() if config.get(key) is not None}
    names = gguf.get_tensor_name_map(
        next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture), 64
    )
    stacks = {}
    for name, stored in sorted(load_file(folder / "model.safetensors").items()):
        for module, x in _converted(name, stored.astype(np.float32), config, architecture):
            before, is_expert, after = module.partition(".experts.")
            if is_expert and after[0].isdigit():
                stacks.setdefault(f"{before}.experts.{after.partition('.')[2]}", []).append(x)
            else:
                stacks[module] = x
    tensors |= {names.get_name(name, (".weight", ".bias")): x for name, x in stacks.items()}
    if architecture == "gpt-oss":
        settings["expert_feed_forward_length"] = config["intermediate_size"]
    if architecture == "lfm2":
        settings["attention.head_count_kv"] = [
            config["num_key_value_heads"] * (kind != "conv") for kind in config["layer_types"]
        ]
        settings["feed_forward_length"] = len(tensors["blk.0.ffn_up.weight"])
    metadata = {f"{architecture}.{key}": value for key, value in settings.items()}
    return architecture, metadata, {name: np.ascontiguousarray(x, np.float32) for name, x in tensors.items()}


def write(path, architecture, metadata, tensors, **options):
    """A tensor is an array of floats, or a pair of bytes and their type."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in metadata.items():
        writer.add_key_value(
            key, value, gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        )
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def byte_level_vocabulary(tokenizer_json, pre, **ids):
    """The metadata for the contents of a `tokenizer.json`."""
    vocabulary, added = dict(tokenizer_json["model"]["vocab"]), tokenizer_json["added_tokens"]
    vocabulary |= {token["content"]: token["id"] for token in added}
    kinds = {
        token["content"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED for token in added
    }
    tokens = sorted(vocabulary, key=vocabulary.get)
    entries = {
        "model": "gpt2",
        "pre": pre,
        "tokens": tokens,
        "token_type": [int(kinds.get(token, 1)) for token in tokens],
    }
    entries["merges"] = [
        merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer_json["model"]["merges"]
    ]
    return {f"tokenizer.ggml.{key}": value for key, value in (entries | ids).items()}
