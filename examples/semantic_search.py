"""Ranks sentences by how close they are in meaning to a query, with all-MiniLM-L6-v2.

Usage, with the `demo` extra: python examples/semantic_search.py [QUERY]
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tensorweft as tw

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "Knead the dough and let it rise overnight.",
    "A graphics card multiplies large matrices in parallel.",
    "The night train to Vienna leaves at nine.",
    "Half precision speeds up deep learning inference.",
    "Our cat sleeps on the windowsill all afternoon.",
]


def embed(texts: list[str]) -> np.ndarray:
    """One unit vector for each text."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(texts)
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)

    session = tw.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    (states,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})

    sums = (states * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


if __name__ == "__main__":
    query = " ".join(sys.argv[1:]) or "How do I make a neural network run faster?"
    vectors = embed([query, *SENTENCES])
    print(f"Device: {tw.default_device().name}\nQuery:  {query}\n")
    for score, sentence in sorted(zip(vectors[1:] @ vectors[0], SENTENCES, strict=True), reverse=True):
        print(f"{score:6.2f}  {sentence}")
