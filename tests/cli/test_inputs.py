import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import pytest
from PIL import Image

FEEDS = {"x": np.float32([[1, 2, 3], [4, 5, -6]]), "ids": np.int64([2, 0])}


@pytest.mark.parametrize(
    "inputs",
    [["feeds.npz"], ["x=x.npy", "ids=ids.npy"], ["x=double.npy", "ids=short.npy"], ["x=lone.npz", "ids=feeds.npz"]],
)
def test_arrays_as_people_save_them(cli, scorer, inputs):
    np.savez_compressed("feeds.npz", **FEEDS)
    np.savez("lone.npz", FEEDS["x"])
    np.save("x.npy", FEEDS["x"])
    np.save("ids.npy", FEEDS["ids"])
    np.save("double.npy", np.asfortranarray(FEEDS["x"], ">f8"))
    np.save("short.npy", FEEDS["ids"].astype(np.int16))
    assert cli("run", scorer, *[f"--input={item}" for item in inputs], "-o", "out.npz").status == 0
    (expected,) = onnxruntime.InferenceSession(scorer).run(None, FEEDS)
    np.testing.assert_array_equal(np.load("out.npz")["scores"], expected)


def test_made_up_inputs_follow_given_sizes(cli, scorer):
    np.save("x.npy", FEEDS["x"])
    assert cli("run", scorer, "-i", "x=x.npy", "--random", "--json").json["inputs"] == {"x": [2, 3], "ids": [2]}
    assert cli("run", scorer, "--random", "-s", "batch=5", "--json").json["inputs"] == {"x": [5, 3], "ids": [5]}


@pytest.mark.parametrize(
    ("declared", "option", "expected"),
    [
        ("float[n, 3, 4, 6]", "unit", lambda p: p.transpose(2, 0, 1)[None] / 255),
        (
            "float[n, 3, h, w]",
            "imagenet",
            lambda p: ((p / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).T.mT[None],
        ),
        ("float[1, 4, 6, 3]", "signed", lambda p: p[None] / 127.5 - 1),
        ("float[4, 4, 3]", "raw", lambda p: p[:, 1:5]),
        ("uint8[n, h, w, 3]", "unit", lambda p: p[None]),
    ],
)
def test_images_take_the_inputs_layout(cli, save_model, declared, option, expected):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    Image.fromarray(pixels).save("photo.PNG")
    model = save_model(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")
    assert cli("run", model, "-i", "photo.PNG", "--pixels", option, "-o", "y.npy").status == 0
    assert np.load("y.npy").shape == expected(pixels).shape
    np.testing.assert_allclose(np.load("y.npy"), expected(pixels), atol=1e-6)


def test_rotated_and_deep_images_match_plain_ones(cli, save_model):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6), np.uint8)
    rotated = Image.Exif()
    rotated[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save("phone.png", exif=rotated)
    Image.fromarray(pixels.astype(np.uint16) * 257).save("deep.png")
    model = save_model("g (uint8[n, 1, 4, 6] x) => (uint8[n, 1, 4, 6] y) { y = Identity(x) }")
    assert cli("run", model, "-i", "phone.png", "-i", "deep.png", "-o", "y.npy").status == 0
    np.testing.assert_array_equal(np.load("y.npy")[:, 0], [pixels, pixels])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.onnx", "absent.onnx does not exist"),
        ("folder/absent.onnx", "folder/absent.onnx does not exist"),
        ("empty", "empty holds no ONNX"),
        ("junk.npy", "junk.npy is damaged or not an ONNX model"),
        ("model.onnx", "missing input 'x', 'ids'"),
        ("model.onnx -i x=absent.npy", "absent.npy does not exist"),
        ("model.onnx -i x=junk.npy", "junk.npy is not a NumPy file"),
        ("model.onnx -i x.npy", "say which input x.npy is for"),
        ("model.onnx -i z=x.npy", "no input 'z'"),
        ("model.onnx -i ids=x.npy --random", "'ids' must hold int64"),
        ("model.onnx -i x=wide.npy --random", "'x' must have the shape"),
        ("model.onnx -i x=model.onnx", "does not hold 1 image"),
        ("model.onnx --random -s length=3", "no dynamic axis 'length'"),
        ("model.onnx --random -s batch=-1", "whole number"),
        ("model.onnx --random -o out.txt", ".npz or .npy"),
        ("model.onnx --random -o absent/out.npz", "absent/out.npz"),
    ],
)
def test_mistakes_get_one_line_that_names_them(cli, scorer, arguments, cause):
    Path("empty").mkdir()
    Path("junk.npy").write_bytes(b"\xff" * 64)
    np.save("x.npy", FEEDS["x"])
    np.save("wide.npy", np.zeros((2, 4), np.float32))
    status, out, err = cli("run", *arguments.split())
    assert (status, out) == (1, "")
    assert cause in err.splitlines()[-1]


def test_folders_and_hub_names(cli, scorer, monkeypatch):
    Path("cache/onnx").mkdir(parents=True)
    for name in ("model.onnx", "model_int8.onnx"):
        shutil.copy(scorer, f"cache/onnx/{name}")
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda name: ["onnx/model_int8.onnx", "onnx/model.onnx"])
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, allow_patterns: "cache")

    def file_of(model):
        return Path(cli("info", model, "--json").json["file"]).as_posix()

    assert file_of("cache") == file_of("owner/name") == "cache/onnx/model.onnx"
    assert file_of("owner/name:onnx/model_int8.onnx") == "cache/onnx/model_int8.onnx"
    assert "has no file other.onnx" in cli("info", "owner/name:other.onnx").err


@pytest.mark.long
def test_a_real_model_by_name(cli):
    assert cli("check", "Xenova/all-MiniLM-L6-v2", "-s", "sequence_length=9", "--tolerance", "1e-4").status == 0
