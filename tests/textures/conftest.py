import os

import pytest

import tensorweft as tw

# Mesa reads these when OpenGL starts, and then offers no more than a 3.3 driver has.
os.environ.setdefault("MESA_GL_VERSION_OVERRIDE", "3.3")
os.environ.setdefault("MESA_GLSL_VERSION_OVERRIDE", "330")
os.environ.setdefault("MESA_GLES_VERSION_OVERRIDE", "3.0")
os.environ.setdefault("MESA_EXTENSION_OVERRIDE", "-GL_ARB_compute_shader -GL_ARB_shader_storage_buffer_object")


@pytest.fixture(autouse=True)
def textures():
    with tw.use_device("texture"):
        yield


@pytest.fixture(params=["texture", "texture-unpacked"])
def both_layouts(request, textures):
    with tw.use_device(request.param):
        yield
