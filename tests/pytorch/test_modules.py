"""What a converted module takes, gives and refuses. Only the tests that are marked long need PyTorch."""

import dataclasses
import importlib.util
import subprocess
import sys

import pytest
from dependable.test_docs import ROOT, examples
from pytorch.comparing import check

import tensorweft as tw

long = pytest.mark.long


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def module_of(torch):
    """A module from a function of a linear layer and the arguments."""

    class Module(torch.nn.Module):
        def __init__(self, function):
            super().__init__()
            self.layer, self.function = torch.nn.Linear(40, 40), function

        def forward(self, *arguments, **keywords):
            return self.function(self.layer, *arguments, **keywords)

    return lambda function: Module(function).eval()


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(tw.UnsupportedError, match=r"pip install 'tensorweft\[torch\]'"):
        tw.from_torch(None, ())


@long
def test_the_backend_is_found_without_importing_tensorweft():
    code = """if True:
        import sys, torch
        layer, x = torch.nn.Linear(3, 2), torch.ones(4, 3)
        torch.testing.assert_close(torch.compile(layer, backend="tensorweft")(x), layer(x))
        assert sys.modules["tensorweft"].stats().dispatches
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@long
def test_the_example_in_the_manual_runs():
    [example] = examples(ROOT / "docs/pytorch.md")
    code = f"{example}\nassert tw.stats().dispatches"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@long
def test_one_export_serves_all_sizes_and_spellings(torch, exports):
    layer = torch.nn.Linear(40, 40)
    converted = tw.from_torch(layer, torch.randn(1, 5, 40))
    for batch, length in [(1, 5), (3, 1), (2, 70)]:
        check(converted, layer, torch.randn(batch, length, 40))
        check(converted, layer, input=torch.randn(40, length, batch).permute(2, 1, 0))
    assert len(exports) == 1


@long
def test_one_export_serves_all_lengths_of_grouped_query_attention(torch, module_of, exports):
    def attend(layer, query, key):
        return torch.nn.functional.scaled_dot_product_attention(layer(query), key, key, enable_gqa=True)

    module, calls = module_of(attend), [(torch.randn(2, 6, 3, 40), torch.randn(2, 2, n, 40)) for n in (5, 7, 20)]
    converted = tw.from_torch(module, calls[0])
    for arguments in calls:
        check(converted, module, *arguments)
    assert len(exports) == 1
    check(converted, module, torch.randn(2, 6, 3, 40), torch.randn(2, 3, 5, 40))


@dataclasses.dataclass
class Scores:
    best: object
    note: str


@long
def test_nested_arguments_and_results(torch, module_of, convert):
    def function(layer, pair, *, extra, double=False):
        y = layer(pair[0] + pair[1]) * (2 if double else 1) + extra["bias"]
        return {"y": y, "more": [Scores(y.argmax(-1), "text"), None, y, pair[0]], "rows": y.shape[0], "any": y > 0}

    module = module_of(function)
    calls = [([torch.randn(rows, 40), torch.randn(rows, 40)], {"bias": torch.randn(40)}) for rows in (2, 3, 5)]
    converted = convert(module, (calls[0][0],), {"extra": calls[0][1]})
    for (pair, extra), double in zip(calls, (False, False, True), strict=True):
        check(converted, module, pair, extra=extra, double=double)


def pool_adaptively(layer, x):
    """The exporter, not the module, is what branches on the size here."""
    import torch

    return torch.nn.functional.adaptive_avg_pool1d(layer(x).T, 2)


SIZE_DEPENDENT = {
    "branch": lambda layer, x: layer(x) if x.shape[0] > 3 else -layer(x),
    "parity": lambda layer, x: layer(x) if x.shape[0] % 2 else -layer(x),
    "adaptive pooling": pool_adaptively,
    "single row": lambda layer, x: layer(x) if x.shape[0] == 1 else -layer(x),
    "squeeze": lambda layer, x: layer(x).squeeze().sum(0),
    "loop": lambda layer, x: sum(layer(x[row]) for row in range(x.shape[0])),
}


@long
@pytest.mark.parametrize("rows", [(2, 5, 1), (1, 4)])
@pytest.mark.parametrize("name", SIZE_DEPENDENT)
def test_code_that_depends_on_a_size(torch, module_of, name, rows):
    module = module_of(SIZE_DEPENDENT[name])
    converted = tw.from_torch(module, torch.randn(rows[0], 40))
    for count in rows:
        check(converted, module, torch.randn(count, 40))


@long
def test_broadcasting_and_empty_arguments(torch, module_of):
    module = module_of(lambda layer, x, y: (layer(x) + y, layer.bias + y.sum()))
    converted = tw.from_torch(module, (torch.randn(3, 40), torch.randn(1, 40)))
    for first, second in [(3, 1), (4, 4), (1, 2), (0, 1)]:
        check(converted, module, torch.randn(first, 40), torch.randn(second, 40))


@long
def test_code_that_depends_on_data(torch, module_of):
    module, x = module_of(lambda layer, x: layer(x) if x.sum() > 0 else -layer(x)), torch.rand(2, 40)
    with pytest.raises(tw.UnsupportedError, match=r"depends on the values.*torch\.compile"):
        tw.from_torch(module, x)
    for sign in (1, -1):
        check(torch.compile(module, backend="tensorweft"), module, sign * x)


@long
def test_varying_numbers_need_no_further_exports(torch, module_of, exports):
    module = module_of(lambda layer, x, start: layer(x)[start:] + start)
    converted = torch.compile(module, backend="tensorweft")
    for start in (2, 3, 4, 5):
        check(converted, module, torch.randn(9, 40), start)
    assert len(exports) == 2


@long
def test_compiled_as_dynamic_from_the_start(torch, exports):
    module = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.LayerNorm(8), torch.nn.LeakyReLU(0.3)).eval()
    converted = torch.compile(module, backend="tensorweft", dynamic=True)
    for rows in (2, 3, 9):
        check(converted, module, torch.randn(rows, 8))
    assert len(exports) == 1


@long
def test_writes_to_arguments_reach_the_caller(torch, module_of, convert):
    def function(layer, x, history):
        history.append(layer(x.relu_()))
        return history[-1] * 2

    module = module_of(function)
    check(convert(module, (torch.randn(2, 40), [])), module, torch.randn(2, 40), [])


@long
def test_new_weights_are_followed(torch, convert):
    first, second, x = torch.nn.Linear(40, 40), torch.nn.Linear(40, 40), torch.randn(2, 40)
    converted = convert(first, (x,))
    check(converted, first, x)
    check(convert(second, (x,)), second, x)
    first.load_state_dict(torch.nn.Linear(40, 40).state_dict())
    check(converted, first, x)


@long
def test_backward_is_refused_after_an_answer(torch, convert):
    layer, x = torch.nn.Linear(4, 4), torch.randn(2, 4)
    converted = convert(layer, (x,))
    result = converted(x)
    torch.testing.assert_close(result, layer(x))
    with pytest.raises(tw.UnsupportedError, match="inference only"):
        (result + layer(x)).sum().backward()
    with torch.inference_mode():
        torch.testing.assert_close(converted(x + 1), layer(x + 1))


@long
def test_a_module_that_updates_its_statistics_is_refused(torch, convert):
    x = torch.randn(5, 4)
    with pytest.raises(tw.UnsupportedError, match=r"changes its own state.*eval\(\)"):
        convert(torch.nn.BatchNorm1d(4), (x,))(x)


@long
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2e-3), ("bfloat16", 2e-2)])
def test_modules_of_narrow_types(torch, convert, dtype, tolerance):
    layer, x = torch.nn.Linear(40, 40).to(getattr(torch, dtype)), torch.randn(2, 40).to(getattr(torch, dtype))
    check(convert(layer, (x,)), layer, x, tolerance=tolerance)


@long
def test_complex_numbers(torch, module_of, convert):
    module, x = module_of(lambda layer, x: torch.fft.fft(layer(x.real) * x)), torch.randn(2, 40, dtype=torch.complex64)
    check(convert(module, (x,)), module, x)


@long
def test_half_precision(torch, convert):
    layer, x = torch.nn.Linear(256, 256), torch.randn(64, 256)
    converted = convert(layer, (x,), precision="float16")
    check(converted, layer, x, tolerance=2e-3)
    with torch.no_grad():
        assert (converted(x) - layer(x)).abs().max() > 1e-5


@long
@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_recurrent_layers(torch, exports, name):
    """`torch.compile` leaves these to PyTorch."""
    module = getattr(torch.nn, name)(8, 4, num_layers=2, bidirectional=True, batch_first=True).eval()
    converted = tw.from_torch(module, torch.randn(2, 5, 8))
    for batch, length in [(2, 5), (3, 11)]:
        check(converted, module, torch.randn(batch, length, 8))
    assert len(exports) == 1


@long
@pytest.mark.parametrize("mask", [None, "src_mask", "src_key_padding_mask"])
def test_transformer_layer(torch, convert, mask):
    settings = {"norm_first": mask is None, "activation": "gelu" if mask else "relu"}
    module = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **settings).eval()
    masks = {mask: torch.ones(3, 3, dtype=torch.bool).triu(1)} if mask else {}
    check(convert(module, (torch.randn(3, 3, 8),), masks), module, torch.randn(3, 3, 8), **masks)


@long
def test_multi_head_attention(torch, convert):
    module, x = torch.nn.MultiheadAttention(8, 2, batch_first=True).eval(), torch.randn(3, 3, 8)
    masks = {"key_padding_mask": torch.ones(3, 3, dtype=torch.bool).triu(1)}
    check(convert(module, (x, x, x), masks), module, x, x, x, **masks)


@long
def test_weights_over_two_gigabytes(torch, convert):
    class Tables(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.tables = torch.nn.ModuleList(torch.nn.Embedding(30_000, 1024) for _ in range(18))

        def forward(self, tokens):
            return sum(table(tokens) for table in self.tables)

    module, tokens = Tables(), torch.tensor([0, 7, 29_999])
    assert sum(weight.nbytes for weight in module.parameters()) > 2**31
    check(convert(module, (tokens,)), module, tokens)


@long
def test_bad_calls_are_explained(torch):
    layer, x = torch.nn.Linear(4, 4), torch.randn(2, 4)
    converted = tw.from_torch(layer, x)
    for cause, use in {
        "takes a torch.nn.Module": lambda: tw.from_torch("model.pt", x),
        "precision": lambda: tw.from_torch(layer, x, precision="int8"),
        "missing a required argument": converted,
        "same reduction dim": lambda: converted(torch.randn(2, 5)),
        "sparse": lambda: converted(x.to_sparse()),
        "plain data": lambda: converted(iter(row for row in x)),
    }.items():
        with pytest.raises(tw.Error, match=cause):
            use()
    with pytest.raises(Exception, match="no option 'precison'"):
        torch.compile(layer, backend="tensorweft", options={"precison": "float16"})(x)
