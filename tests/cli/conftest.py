import json
from pathlib import Path
from typing import NamedTuple

import onnx
import onnx.parser
import pytest
from llm.tiny import CONFIG, llama
from tokenizers import Tokenizer, models, pre_tokenizers

from tensorweft.cli import display
from tensorweft.cli.app import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def at_home(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))


@pytest.fixture
def language_model():
    """A folder with a tiny decoder whose words are w0 to w99."""
    folder = Path("mon modèle")
    folder.mkdir()
    tokenizer = Tokenizer(models.WordLevel({f"w{at}": at for at in range(100)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "removed")
    (folder / "tokenizer.json").write_text(tokenizer.to_str())
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }} {% endfor %}")
    onnx.save(llama(), folder / "model.onnx")
    return folder


@pytest.fixture
def cli(capsys):
    def invoke(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Outcome(stopped.value.code, *capsys.readouterr())

    display._error_console.cache_clear()  # it remembers whether it writes to a terminal
    yield invoke
    display._error_console.cache_clear()


@pytest.fixture
def save_model():
    def save(text, file="model.onnx"):
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17, "acme": 1]> {text}'), file)
        return file

    return save


@pytest.fixture
def scorer(save_model):
    return save_model("""
        scorer (float[batch, 3] x, int64[batch] ids) => (float[batch, 2] scores)
        <float[3, 2] w = {1, -2, 3, 4, -5, 6}, float[3, 2] table = {0.5, 1.5, 2.5, 3.5, 4.5, 5.5}> {
            [project] product = MatMul(x, w)
            [look_up] rows = Gather(table, ids)
            [join] scores = Add(product, rows)
        }""")
