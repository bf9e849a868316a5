"""The attributes that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorweft.ops.nn.geometry import Padding

Ints = Sequence[int]


class Window(NamedTuple):
    """The attributes that say how a window slides."""

    auto_pad: str = "NOTSET"
    dilations: Ints = ()
    kernel_shape: Ints = ()
    pads: Ints = ()
    strides: Ints = ()

    def sliding(self) -> dict[str, Any]:
        """As arguments for `tw.nn`."""
        rank = len(self.pads) // 2
        widths: Padding = list(zip(self.pads[:rank], self.pads[rank:], strict=True)) or 0
        if self.auto_pad not in ("NOTSET", ""):
            widths = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}[self.auto_pad]
        return {"stride": self.strides or 1, "padding": widths, "dilation": self.dilations or 1}

    def stride(self, axis: int) -> int:
        return self.strides[axis] if self.strides else 1

    def dilation(self, axis: int) -> int:
        return self.dilations[axis] if self.dilations else 1

    def padding(self, axis: int) -> Ints:
        """The explicit widths before and after an axis."""
        return self.pads[axis :: len(self.pads) // 2] if self.pads else (0, 0)
