"""Makes wgpu start in half the time."""

from __future__ import annotations

import re
from typing import Any


def parse_types_quickly(ffi: Any) -> None:
    """cffi parses all 500 typedefs of the header again for each type name that it meets, at 20 ms a time.

    This shows its parser only the typedefs that the name mentions.
    """
    parser = ffi._parser

    def parse_type(declaration: str) -> Any:
        mentioned = {f"typedef {word}" for word in re.findall(r"\w+", declaration)} & parser._declarations.keys()
        if re.search(r"\b(struct|enum|union)\b", declaration):
            return type(parser).parse_type(parser, declaration)
        brief = type(parser)()
        brief._declarations = {name: parser._declarations[name] for name in mentioned}
        return brief.parse_type(declaration)

    parser.parse_type = parse_type
