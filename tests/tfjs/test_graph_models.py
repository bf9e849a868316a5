import numpy as np
import pytest
from tfjs.building import Graph, shape
from tfjs.kernel_cases import BOXES, FILTER, IMAGE, OTHER, WHOLE, X
from tfjs.oracle import assert_matches
from tfjs.samples import f32, floats, i32, strings

import tensorweft as tw

WINDOW = {"strides": [1, 2, 1, 1], "padding": "SAME", "dilations": [1, 1, 1, 1], "data_format": "NHWC"}
FLOAT = {"element_dtype": "DT_FLOAT"}
# The operator, the fed input, the constant inputs and the attributes.
OPERATORS = [
    ("RealDiv", WHOLE, [-4], {}),
    ("DivNoNan", X, [f32([0, 1, 2, 0, 3])], {}),
    ("FloorMod", X, [0.7], {}),
    ("BiasAdd", X, [OTHER], {}),
    ("ClipByValue", X, [-1.0, 0.5], {}),
    ("LeakyRelu", X, [], {"alpha": 0.1}),
    ("Cast", X, [], {"DstT": "DT_INT64"}),
    ("Select", X[0] > 0, [X, -X], {}),
    ("LogSoftmax", X, [], {}),
    ("EuclideanNorm", X, [[1]], {"keep_dims": True}),
    ("Max", IMAGE, [[1, -1]], {"keep_dims": False}),
    ("ArgMin", X, [1], {}),
    ("ArgMax", X, [[1]], {}),
    ("ConcatV2", X, [X, [1]], {"N": 2}),
    ("GatherV2", X, [[2, 0], [1]], {}),
    ("TopKV2", X, [[2]], {}),
    ("UniqueV2", WHOLE, [[0]], {}),
    ("Cumsum", X, [1], {"exclusive": True, "reverse": True}),
    ("DenseBincount", abs(WHOLE), [4, X], {"binary_output": False}),
    ("UpperBound", np.sort(X), [X[:, :2]], {}),
    ("MatrixBandPart", X, [1, 1], {}),
    ("BatchMatMulV2", floats(2, 3, 5), [X], {"adj_y": True}),
    ("_FusedMatMul", X, [floats(5, 5), OTHER, -OTHER], {"fused_ops": ["BiasAdd", "Prelu"], "num_args": 2}),
    (
        "_FusedConv2D",
        IMAGE,
        [FILTER, floats(4)],
        {**WINDOW, "fused_ops": ["BiasAdd", "LeakyRelu"], "num_args": 1, "leakyrelu_alpha": 0.4},
    ),
    (
        "FusedDepthwiseConv2dNative",
        IMAGE,
        [FILTER, floats(12)],
        {**WINDOW, "fused_ops": ["NoOp", "Prelu"], "num_args": 1},
    ),
    ("Conv2D", IMAGE, [FILTER], {**WINDOW, "padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 1, 0, 3, 0, 0]}),
    ("Conv1D", IMAGE[0], [FILTER[0]], {"stride": 2, "padding": "SAME"}),
    ("Conv2DBackpropInput", i32(IMAGE.shape), [FILTER, floats(2, 4, 6, 4)], WINDOW),
    ("Dilation2D", IMAGE, [floats(2, 2, 3)], {"strides": [1, 1, 1, 1], "rates": [1, 2, 1, 1], "padding": "VALID"}),
    ("AvgPool", IMAGE, [], {**WINDOW, "ksize": [1, 3, 2, 1]}),
    ("FusedBatchNormV3", X, [OTHER, -OTHER, OTHER / 2, OTHER**2], {"epsilon": 0.1}),
    ("LRN", IMAGE, [], {"depth_radius": 1, "alpha": 0.2}),
    ("CropAndResize", IMAGE, [[[0.1, 0.2, 0.8, 0.9]], [1], [3, 2]], {"method": "bilinear", "extrapolation_value": 0.0}),
    (
        "ImageProjectiveTransformV3",
        IMAGE[:1],
        [[[1, 0.2, 1, 0.1, 1, 0, 0, 0]], [4, 5], 3.0],
        {"interpolation": "BILINEAR", "fill_mode": "CONSTANT"},
    ),
    ("NonMaxSuppressionV2", BOXES, [floats(40), 5, 0.3], {}),
    ("Squeeze", X[None, :, None], [], {"squeeze_dims": [2]}),
    ("MirrorPad", X, [[[1, 1], [2, 0]]], {"mode": "reflect"}),
    ("PadV2", X, [[[1, 1], [2, 0]], 4.0], {}),
    ("Reverse", X, [[False, True]], {}),
    ("Fill", i32([2, 3]), [1.5], {}),
    ("Range", i32(2), [11, 3], {"Tidx": "DT_INT32"}),
    ("LinSpace", f32(1), [3.0, 5], {}),
    ("OneHot", abs(WHOLE[0]), [4, 2.0, -1.0], {"T": "DT_FLOAT"}),
    ("Where", X > 0, [], {}),
    ("ListDiff", WHOLE[0], [WHOLE[1]], {}),
    ("ScatterNd", i32([[2], [0]]), [[1.0, 2.0], [4]], {}),
    ("SparseToDense", i32([2, 0]), [[4], [1.0, 2.0], 7.0], {}),
    ("RFFT", floats(2, 8), [[8]], {}),
    ("Rank", X, [], {}),
    ("StringToHashBucketFast", strings([["a", "b"]]), [], {"num_buckets": 99}),
    (
        "StringNGrams",
        strings(["a", "b", "c"]),
        [[0, 3]],
        {
            "separator": "-",
            "ngram_widths": [2],
            "left_pad": "",
            "right_pad": "",
            "pad_width": 0,
            "preserve_short_sequences": False,
        },
    ),
]


@pytest.mark.parametrize(("op", "fed", "constants", "attrs"), OPERATORS, ids=[case[0] for case in OPERATORS])
def test_operator(compare, op, fed, constants, attrs):
    g = Graph()
    x = g(
        "Placeholder",
        name="x",
        dtype={"f": "DT_FLOAT", "i": "DT_INT32", "b": "DT_BOOL", "O": "DT_STRING"}[fed.dtype.kind],
    )
    compare(g.saved(g(op, x, *constants, **attrs)), fed)


def test_shape_arithmetic_is_traced_once(compare):
    g = Graph()
    x = g.input("x", -1, -1, 4)
    rows = g("Prod", g("StridedSlice", g("Shape", x), [0], [2], [1]), [0])
    flat = g("Reshape", x, g("Pack", rows, -1))
    before = tw.stats().traces
    compare(g.saved(g("ConcatV2", flat, g("Neg", flat), 0, N=2)), floats(2, 3, 4), floats(5, 7, 4), floats(3, 2, 4))
    assert tw.stats().traces == before + 1


def two_by_two():
    g = Graph()
    a, b = g.input("a", -1, 5), g.input("b", 5)
    g("Sub", a, b, name="difference")
    g("TopKV2", g("Exp", "difference", name="grown"), 2, name="best", sorted=True)
    g("Neg", "a", name="7")
    return g


def test_outputs_without_a_signature_are_the_unused_nodes(compare):
    compare(two_by_two().saved(), [X, OTHER], {"b": OTHER, "a": X})


def test_signature_orders_and_names_the_ports(compare):
    signature = {
        "inputs": {"second": {"name": "b:0"}, "first": {"name": "a:0"}},
        "outputs": {"where": {"name": "best:1"}, "how": {"name": "grown:0"}},
    }
    model = compare(
        two_by_two().saved(signature=signature), [OTHER, X], {"first": X, "second": OTHER}, {"a": X, "b": OTHER}
    )
    assert model.inputs == [tw.tfjs.Port("second", "float32", (5,)), tw.tfjs.Port("first", "float32", (None, 5))]
    assert [port.name for port in model.outputs] == ["where", "how"]
    metadata = {"signature": signature, "structuredOutputKeys": ["p", "q"]}
    compare(two_by_two().saved(userDefinedMetadata=metadata), [OTHER, X])


def test_execute_feeds_and_fetches_inner_nodes(reference, load):
    saved, feeds, names = two_by_two().saved(), {"difference": X}, ["best:1", "grown"]
    model = load(saved)
    [want] = reference("model", calls=[feeds], outputs=names, **saved)
    assert_matches(model.execute(feeds, names), want)
    result = model.execute({"difference": tw.asarray(X)}, "grown", on_device=True)
    assert isinstance(result, tw.Tensor)
    assert_matches(result, want[1])


def test_switch_and_merge(compare):
    g = Graph()
    x = g.input("x", -1)
    large = g("Greater", g("Sum", x, [0]), 0.0)
    outer = g("Switch", x, large)
    inner = g("Switch", f"{outer}:1", g("Greater", g("Max", f"{outer}:1", [0]), 5.0))
    chosen = g("Merge", g("Neg", inner), g("Square", f"{inner}:1"))
    compare(g.saved(g("Merge", g("Exp", outer), chosen)), f32([1, 2]), f32([-1, 0]), f32([9, 1, 1]), f32([2, 1]))


def test_constants_follow_their_branch(load):
    g = Graph()
    sides = g("Switch", *[g.input("flag", dtype="bool")] * 2)
    no, yes = (g.constant(value, "^" + g("Identity", f"{sides}:{side}")) for side, value in enumerate([3, 4]))
    model = load(g.saved(g("Merge", no, yes)))
    assert [model.predict(np.array(flag)) for flag in (True, False, True)] == [4, 3, 4]


def test_nested_frames_with_tensor_arrays(compare):
    g = Graph()
    x = g.input("x", -1, 3)
    count = g("StridedSlice", g("Shape", x), [0], [1], [1], shrink_axis_mask=1)
    settings = {"dtype": "DT_FLOAT", "element_shape": shape(3), "clear_after_read": False, "dynamic_size": False}
    source, target = g("TensorArrayV3", count, **settings), g("TensorArrayV3", count, **settings)
    everything = g("Range", 0, count, 1, Tidx="DT_INT32")
    filled = g("TensorArrayScatterV3", source, everything, x, f"{source}:1")

    def body(at, flow, _, source, filled, target):
        row = g("TensorArrayReadV3", source, at, filled)
        _, doubled = g.loop(
            "inner",
            [g("Sub", at, at), row],
            [at],
            lambda j, _, at: g("Less", j, at),
            lambda j, y, _: [g("Add", j, 1), g("Add", y, y)],
        )
        return [g("Add", at, 1), g("TensorArrayWriteV3", target, at, doubled, flow)]

    _, flow = g.loop(
        "outer", [0, f"{target}:1"], [count, source, filled, target], lambda at, _, n, *__: g("Less", at, n), body
    )
    saved = g.saved(g("TensorArrayGatherV3", target, everything, flow, dtype="DT_FLOAT", element_shape=shape(3)))
    model = compare(saved, floats(4, 3), floats(2, 3))
    traces = tw.stats().traces
    assert_matches(model.predict(floats(9, 3)), floats(9, 3) * f32(2 ** np.arange(9))[:, None])
    assert tw.stats().traces == traces


def test_while_and_if_with_tensor_lists(compare):
    g = Graph()
    x = g.input("x", -1, 3)
    count = g("StridedSlice", g("Shape", x), [0], [1], [1], shrink_axis_mask=1)
    state = {"at": "int32", "count": "int32", "rows": "float32", "total": "float32", "sums": "float32", "w": "float32"}

    def body(f, at, count, rows, total, sums, w):
        row = f("TensorListGetItem", rows, at, [3], **FLOAT) + ":item:0"
        then = f.function("then", {"v": "float32"}, lambda h, v: [h("TopKV2", v, 3, sorted=True) + ":values:0"])
        otherwise = f.function("otherwise", {"v": "float32"}, lambda h, v: [h("Neg", v) + ":y:0"])
        row = f("StatelessIf", f("Greater", f("Sum", row, [0]), 0.0), row, then_branch=then, else_branch=otherwise)
        total = f("AddV2", total, f("Mul", row, w))
        return [
            f("AddV2", at, 1),
            count,
            rows,
            total,
            f("TensorListSetItem", sums, at, total, **FLOAT),
            f("Identity", w),
        ]

    condition = g.function("condition", state, lambda f, at, count, *_: [f("Less", at, count)])
    rows, sums = g("TensorListFromTensor", x, [3], **FLOAT), g("TensorListReserve", [3], count, **FLOAT)
    loop = g(
        "While", 0, count, rows, f32([0, 0, 0]), sums, floats(3), cond=condition, body=g.function("body", state, body)
    )
    compare(g.saved(g("TensorListStack", f"{loop}:4", [3], **FLOAT), f"{loop}:3"), floats(5, 3), floats(2, 3))


def test_lists_that_grow_and_shrink(compare):
    g = Graph()
    x = g.input("x", 5, 2)
    stack = g("EmptyTensorList", [5, 2], -1, **FLOAT)
    for item in (x, g("Neg", x), g("Exp", x)):
        stack = g("TensorListPushBack", stack, item, **FLOAT)
    scattered = g("TensorListScatterV2", x, [4, 2, 0, 1, 3], [2], 5, **FLOAT)
    outputs = [
        g("TensorListStack", stack, [5, 2], **FLOAT),
        g("TensorListLength", stack),
        g("TensorListGather", g("TensorListResize", scattered, 3), [2, 0], [2], **FLOAT),
    ]
    compare(g.saved(*outputs), floats(5, 2))


def test_list_of_pieces_with_different_heights(load):
    g, x = Graph(), floats(5, 2)
    pieces = g("TensorListSplit", g.input("x", 5, 2), [-1, 2], [1, 3, 1])
    changed = g("TensorListSetItem", pieces, 0, floats(4, 2))
    model = load(g.saved(g("TensorListGetItem", pieces, 2, [-1, 2]), g("TensorListConcatV2", changed)))
    assert_matches(model.predict(x), [x[4:], np.concatenate([floats(4, 2), x[1:]])])


def test_pop_back_gives_the_rest_and_the_last(load):
    g = Graph()
    popped = g("TensorListPopBack", g("TensorListFromTensor", g.input("x", 3, 5), [5]), [5])
    assert_matches(load(g.saved(g("TensorListStack", popped, [5]), f"{popped}:1")).predict(X), [X[:2], X[2]])


def test_vocabulary_from_an_initializer(compare):
    g = Graph()
    initializer = Graph("setup/", g.weights)
    types = {"key_dtype": "DT_STRING", "value_dtype": "DT_INT32"}
    table = initializer("HashTableV2", name="table", **types)
    initializer("LookupTableImportV2", table, strings(["the", "café", "cat"]), [7, 8, 9])
    tokens = g("StringSplit", g.input("text", -1, dtype="string"), strings(" "), skip_empty=True) + ":1"
    numbers = g("LookupTableFindV2", g("HashTableV2", name="table", **types), tokens, -1)
    saved = g.saved(numbers, tokens, modelInitializer={"node": initializer.nodes})
    compare(saved, strings(["the cat", "a café"]), strings(["dog the"]))


def test_unseeded_random_numbers_change_between_runs(load):
    g = Graph()
    model = load(g.saved(g("RandomUniform", g("Shape", g.input("x", -1)), dtype="DT_FLOAT")))
    first, second = (model.predict(floats(2000)) for _ in range(2))
    assert (first != second).mean() > 0.99
    assert first.min() >= 0 and first.max() < 1 and abs(first.mean() - 0.5) < 0.05


def test_table_that_arrives_as_a_resource_input(compare):
    g = Graph()
    initializer = Graph("setup/", g.weights)
    table = initializer("HashTableV2", name="table", key_dtype="DT_INT32", value_dtype="DT_FLOAT")
    ready = initializer("Identity", table, "^" + initializer("LookupTableImportV2", table, [5, -3], [0.5, 1.5]))
    found = g("LookupTableFindV2", g("Placeholder", name="handle"), g.input("x", -1, dtype="int32"), 9.0)
    saved = g.saved(
        signature={
            "inputs": {"captured": {"name": "handle:0", "resourceId": 4}, "keys": {"name": "x:0"}},
            "outputs": {"found": {"name": found}},
        },
        modelInitializer={"node": initializer.nodes},
        initializerSignature={"outputs": {ready: {"name": ready, "resourceId": 4}}},
    )
    compare(saved, i32([-3, 0, 5, 6]))


def test_array_that_grows_in_a_loop_inside_a_function(load):
    def prefixes(f, x):
        array = f("TensorArrayV3", 0, dtype="DT_FLOAT", dynamic_size=True)

        def body(at, flow, x, handle):
            end = f("Add", at, 1)
            return [end, f("TensorArrayWriteV3", handle, at, f("Slice", x, [0], f("Pack", end)), flow)]

        _, flow = f.loop(
            "each", [0, f"{array}:flow:0"], [x, array], lambda at, _, x, __: f("Less", at, f("Size", x)), body
        )
        return [f("TensorArrayConcatV3", array, flow) + ":value:0"]

    g = Graph()
    model = load(g.saved(g("PartitionedCall", g.input("x", -1), f=g.function("prefixes", {"x": "float32"}, prefixes))))
    assert_matches(model.predict(f32([4, 5, 6])), f32([4, 4, 5, 4, 5, 6]))
    assert_matches(model.predict(f32([])), f32([]))
