"""Textures and render passes through wgpu's C interface; the rules of `gpu.raw` hold here too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorweft.gpu.raw import Buffer, Commands, RawDevice, handle_of
from tensorweft.graph.dtypes import HostArray

# Floats travel as their bits: OpenGL ES 3.0 need not render to float formats, but must to these.
FORMATS = {1: "r32uint", 2: "rg32uint", 4: "rgba32uint"}
_USAGE = "COPY_SRC|COPY_DST|TEXTURE_BINDING|RENDER_ATTACHMENT"


class Texture(Buffer):
    __slots__ = ("height", "owners", "render_pass", "view", "width", "words")
    width: int
    height: int

    def __init__(self, texture: Any, words: int) -> None:
        self.width, self.height, _ = texture.size
        super().__init__(handle_of(texture), 4 * words * self.width * self.height)
        view = texture.create_view()
        self.words = words
        self.view = handle_of(view)
        self.owners = [texture, view]  # keep the handles alive
        self.render_pass: Any = None  # the description of a pass that draws into it


class Draw(NamedTuple):
    pipeline: Any
    bind_group: Any
    target: Texture
    rows: range


class RawRenderer(RawDevice):
    """Hold `lock` around every call: wgpu aborts if a thread waits long for the one OpenGL context."""

    def texture(self, width: int, height: int, words: int) -> Texture:
        ffi, lib = self._ffi, self._lib
        try:
            made = self._wrapper.create_texture(size=(width, height, 1), format=FORMATS[words], usage=_USAGE)
        except self._api.classes.GPUError as error:
            raise self.fault(f"cannot allocate a texture of {width}×{height} texels", error) from None
        texture = Texture(made, words)
        operations = {"loadOp": lib.WGPULoadOp_Load, "storeOp": lib.WGPUStoreOp_Store}
        fields = {"view": texture.view, "depthSlice": 0xFFFFFFFF, **operations}
        attachment = ffi.new("WGPURenderPassColorAttachment *", fields)
        texture.owners.append(attachment)
        texture.render_pass = ffi.new(
            "WGPURenderPassDescriptor *", {"colorAttachmentCount": 1, "colorAttachments": attachment}
        )
        return texture

    def texture_group(self, layout: Any, uniforms: Buffer, offset: int, size: int, textures: Sequence[Texture]) -> Any:
        fields = [{"binding": 0, "buffer": uniforms.handle, "offset": offset, "size": size}]
        fields += [{"binding": at, "textureView": texture.view} for at, texture in enumerate(textures, 1)]
        return self._group(layout, fields)

    def write_texture(self, texture: Texture, words: HostArray) -> None:
        """Takes effect after what has been submitted. `words` fills whole rows."""
        place, layout, extent = self._region(texture, words.nbytes)
        described = self._ffi.new("WGPUTexelCopyBufferLayout *", layout)
        data = self._ffi.from_buffer(words)
        self._checked.wgpuQueueWriteTexture(self._queue, place, data, words.nbytes, described, extent)

    def record_draws(self, draws: Sequence[Draw]) -> Commands:
        lib, null = self._lib, self._ffi.NULL
        encoder = lib.wgpuDeviceCreateCommandEncoder(self._device, null)
        for pipeline, bind_group, target, rows in draws:
            render = lib.wgpuCommandEncoderBeginRenderPass(encoder, target.render_pass)
            lib.wgpuRenderPassEncoderSetPipeline(render, pipeline)
            lib.wgpuRenderPassEncoderSetBindGroup(render, 0, bind_group, 0, null)
            lib.wgpuRenderPassEncoderSetScissorRect(render, 0, rows.start, target.width, len(rows))
            lib.wgpuRenderPassEncoderDraw(render, 3, 1, 0, 0)
            lib.wgpuRenderPassEncoderEnd(render)
            lib.wgpuRenderPassEncoderRelease(render)
        return self._finish(encoder, ())

    def record_reads(self, pairs: Sequence[tuple[Texture, Buffer]]) -> Commands:
        """Copy as many rows of each texture as fill its buffer."""
        encoder = self._lib.wgpuDeviceCreateCommandEncoder(self._device, self._ffi.NULL)
        for texture, buffer in pairs:
            place, layout, extent = self._region(texture, buffer.size)
            target = self._ffi.new("WGPUTexelCopyBufferInfo *", {"layout": layout, "buffer": buffer.handle})
            self._lib.wgpuCommandEncoderCopyTextureToBuffer(encoder, place, target, extent)
        return self._finish(encoder, ())

    def wait(self) -> None:
        """Until all submitted work is done."""
        while not self._lib.wgpuDevicePoll(self._device, False, self._ffi.NULL):
            pass

    def _region(self, texture: Texture, size: int) -> tuple[Any, dict[str, int], Any]:
        row = texture.size // texture.height
        whole = {"texture": texture.handle, "aspect": self._lib.WGPUTextureAspect_All}
        extent = self._ffi.new("WGPUExtent3D *", [texture.width, size // row, 1])
        return (
            self._ffi.new("WGPUTexelCopyTextureInfo *", whole),
            {"bytesPerRow": row, "rowsPerImage": size // row},
            extent,
        )
