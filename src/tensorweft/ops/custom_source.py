"""Refuses WGSL in a custom kernel that could bring a driver down, where a mistake should only raise."""

from __future__ import annotations

import itertools
import math
import re

from tensorweft.errors import ArgumentError

# Shader compilers recurse over expressions, and keep a thread's arrays on a small stack.
_MOST_TOKENS, _LONGEST_STATEMENT, _DEEPEST, _LARGEST_ARRAY = 1 << 15, 1 << 11, 64, 1 << 12
_COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")
_TOKEN = re.compile(r"\w+|\S")
_GENERATED = re.compile(r"t\d+_\d+|(load|store)_t\d+|(finish_)?store_out")
_RESOURCE = re.compile(r"var\s*<\s*(workgroup|storage|uniform)|@\s*(group|binding|compute)\b")
_CONSTANT = re.compile(r"const\s+(\w+)[^=;]*=\s*(\w+)\s*;")
_NESTING = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


def check_source(source: str) -> None:
    code = _COMMENT.sub(" ", source)
    tokens = _TOKEN.findall(code)
    if len(tokens) > _MOST_TOKENS or any(len(_TOKEN.findall(part)) > _LONGEST_STATEMENT for part in code.split(";")):
        raise ArgumentError(f"a custom kernel has at most {_MOST_TOKENS} tokens, and {_LONGEST_STATEMENT} a statement")
    if max(itertools.accumulate(_NESTING.get(token, 0) for token in tokens), default=0) > _DEEPEST:
        raise ArgumentError(f"the brackets of a custom kernel nest at most {_DEEPEST} deep")
    if found := _RESOURCE.search(code) or next(filter(None, map(_GENERATED.fullmatch, tokens)), None):
        raise ArgumentError(f"a custom kernel reaches memory only through its inputs, and cannot use {found[0]!r}")
    constants = dict(_CONSTANT.findall(code))
    for at, token in enumerate(tokens):
        if token == "array" and math.prod(_lengths(tokens, at + 1, constants)) > _LARGEST_ARRAY:
            raise ArgumentError(f"an array in a custom kernel has at most {_LARGEST_ARRAY} elements")


def _lengths(tokens: list[str], start: int, constants: dict[str, str]) -> list[int]:
    """Those of the array type whose `<` stands at `start`, and of the arrays inside it."""
    lengths, depth = [], 0
    for at in range(start, len(tokens) - 2):
        depth += (tokens[at] == "<") - (tokens[at] == ">")
        if depth == 0:
            break
        if tokens[at] == "," and tokens[at + 1] != ">":
            number = re.fullmatch(r"(0x[0-9a-fA-F]+|[1-9]\d{0,20})[iu]?", constants.get(tokens[at + 1], tokens[at + 1]))
            if not number or tokens[at + 2] not in (">", ","):
                raise ArgumentError("an array's length in a custom kernel must be a number, or a const set to one")
            lengths.append(int(number[1], 0))
    return lengths
