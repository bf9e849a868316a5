"""At least one call of every kernel that the CPU back end of TF.js answers like its GPU ones."""

import math

import numpy as np
from tfjs.samples import f32, floats, i32, integers, strings

X, OTHER, POSITIVE = floats(3, 5), floats(5, seed=1), floats(3, 5, low=1.1, high=3)
UNIT, WHOLE, DIVISORS = floats(3, 5, low=-0.9, high=0.9), integers(3, 5, low=-9, high=9), i32([3, -2, 1, 7, -4])
EDGES = f32([math.nan, math.inf, -math.inf, 0, -0.0, 0.5, 1.5, 2.5, -2.5])
FLAGS, WAVE = WHOLE > 0, (floats(2, 6) + 1j * floats(2, 6, seed=1)).astype(np.complex64)
IMAGE, VOLUME, FILTER = floats(2, 7, 6, 3), floats(1, 4, 5, 4, 2), floats(3, 2, 3, 4)
BOXES = np.concatenate([corner := floats(40, 2, low=0, high=3), corner + floats(40, 2, seed=1)], axis=1)
WORDS = strings(["a b,c", "", "naïve  café", ",", "x" * 70])
WINDOW = {"strides": [2, 1], "pad": "same", "dilations": [1, 1], "dataFormat": "NHWC"}
POOL, POOL_3D = {"filterSize": [3, 2], "strides": 2, "pad": "same"}, {"filterSize": 2, "strides": [1, 2, 1], "pad": 0}
LRN = {"depthRadius": 1, "bias": 2, "alpha": 0.5, "beta": 0.75}
MORPHOLOGY = {"strides": [1, 2], "pad": "same", "dilations": [2, 1]}
SUPPRESSION = {"maxOutputSize": 30, "iouThreshold": 0.2, "scoreThreshold": -1}
SEGMENTS = {"data": X, "indices": i32([2, 0, 0, 1]), "segmentIds": i32([0, 0, 2, 3])}
MASKS = {"beginMask": 0, "endMask": 0, "ellipsisMask": 0, "newAxisMask": 0, "shrinkAxisMask": 0}


def each(names, inputs, **attrs):
    return [(name, inputs, attrs) for name in names.split()]


# Their gradients are compared too.
SMOOTH = [
    *each("Abs Asinh Atan Cos Cosh Elu Erf Exp Expm1 Identity Neg Relu Selu Sigmoid Sin Sinh Softplus", {"x": X}),
    *each("Square Tanh Ceil Floor Round Sign OnesLike ZerosLike", {"x": X}),
    *each("Relu6", {"x": X * 4}),
    *each("Acos Asin Atanh Tan", {"x": UNIT}),
    *each("Acosh Log Log1p Reciprocal Rsqrt Sqrt", {"x": POSITIVE}),
    *each("Add Atan2 Multiply Sub", {"a": X, "b": OTHER}),
    *each("Maximum Minimum SquaredDifference", {"a": X, "b": floats(3, 5, seed=2)}),
    *each("Mod RealDiv", {"a": X, "b": POSITIVE}),
    *each("Pow", {"a": POSITIVE, "b": OTHER}),
    *each("LeakyRelu Step", {"x": X}, alpha=0.3),
    *each("Prelu", {"x": X, "alpha": OTHER}),
    *each("ClipByValue", {"x": X}, clipValueMin=-1, clipValueMax=0.5),
    *each("Cast", {"x": X}, dtype="float32"),
    *each("AddN", [X, UNIT, POSITIVE]),
    *each("Concat Pack", [X, UNIT], axis=1),
    *each("Unpack", {"value": X}, axis=0),
    *each("Select", {"condition": FLAGS, "t": X, "e": UNIT}),
    *each("BatchMatMul", {"a": floats(2, 5, 3), "b": floats(2, 4, 5)}, transposeA=True, transposeB=True),
    *each("Sum Mean Prod Min", {"x": X}, axis=[1], keepDims=False),
    *each("Max", {"x": X}, reductionIndices=[0], keepDims=True),
    *each("Cumsum", {"x": X}, axis=1, exclusive=True, reverse=True),
    *each("Softmax", {"logits": X}, dim=1),
    *each(
        "FusedBatchNorm",
        {"x": IMAGE, "mean": X[:, 0], "variance": POSITIVE[:, 0], "scale": X[:, 1], "offset": X[:, 2]},
        varianceEpsilon=0.01,
    ),
    *each("Conv2D DepthwiseConv2dNative", {"x": IMAGE, "filter": FILTER}, **WINDOW),
    *each("Conv2DBackpropInput", {"dy": floats(2, 4, 6, 4), "filter": FILTER}, inputShape=IMAGE.shape, **WINDOW),
    *each("Conv3D", {"x": VOLUME, "filter": floats(2, 2, 3, 2, 3)}, strides=[1, 2, 1], pad="same", dilations=[1, 1, 1]),
    *each("Dilation2D", {"x": IMAGE, "filter": floats(2, 3, 3)}, **MORPHOLOGY),
    *each("MaxPool", {"x": IMAGE}, **POOL),
    *each("AvgPool", {"x": IMAGE}, filterSize=[3, 2], strides=2, pad="valid"),
    *each("MaxPool3D AvgPool3D", {"x": VOLUME}, dataFormat="NDHWC", **POOL_3D),
    *each("LRN", {"x": IMAGE}, **LRN),
    *each(
        "ResizeBilinear ResizeNearestNeighbor",
        {"images": IMAGE[:1, :6]},
        size=[9, 9],
        alignCorners=True,
        halfPixelCenters=False,
    ),
    *each("Reshape", {"x": X}, shape=[5, -1]),
    *each("ExpandDims", {"input": X}, dim=-1),
    *each("Transpose", {"x": IMAGE}, perm=[2, 0, 3, 1]),
    *each("Reverse", {"x": X}, dims=[-1]),
    *each("Tile", {"x": X}, reps=[2, 3]),
    *each("Slice", {"x": IMAGE}, begin=[1, 2], size=[1, -1, 3]),
    *each("SplitV", {"x": X}, numOrSizeSplits=[1, -1, 2], axis=1),
    *each("PadV2", {"x": X}, paddings=[[1, 0], [2, 3]], constantValue=7),
    *each("SpaceToBatchND", {"x": IMAGE}, blockShape=[2, 3], paddings=[[1, 0], [2, 1]]),
    *each("BatchToSpaceND", {"x": floats(12, 2, 3, 2)}, blockShape=[2, 3], crops=[[1, 0], [2, 1]]),
    *each("GatherV2", {"x": X, "indices": i32([4, 0, 4])}, axis=1, batchDims=0),
    *each("UnsortedSegmentSum", {"x": X, "segmentIds": i32([2, 0, 2])}, numSegments=4),
]

OTHERS = [
    *each("IsFinite IsInf IsNan Sign Round Relu Relu6", {"x": EDGES}),
    *each("Step", {"x": EDGES}, alpha=-1),
    *each("Cast", {"x": f32([math.nan, 1.9, -1.9])}, dtype="int32"),
    *each("Cast", {"x": WAVE}, dtype="bool"),
    *each("Add FloorDiv Mod BitwiseAnd", {"a": WHOLE, "b": np.tile(DIVISORS, (3, 1))}),
    *each("FloorDiv", {"a": X * 9, "b": OTHER}),
    *each("Equal NotEqual Greater GreaterEqual Less LessEqual", {"a": WHOLE, "b": DIVISORS}),
    *each("LogicalAnd LogicalOr", {"a": FLAGS, "b": X > 0}),
    *each("LogicalNot", {"x": FLAGS}),
    *each("All Any Sum", {"x": FLAGS}, axis=0, keepDims=True),
    *each("ArgMax ArgMin", {"x": f32([[0, 3, math.nan, 3, -1], [2, 2, 1, 1, 2]])}, axis=1),
    *each("Cumprod", {"x": WHOLE}, axis=0, exclusive=True, reverse=False),
    *each("TopK", {"x": WHOLE}, k=3, sorted=True),
    *each("SearchSorted", {"sortedSequence": np.sort(WHOLE), "values": WHOLE[::-1, :4]}, side="right"),
    *each("Unique", {"x": f32([3, math.nan, 0, 3, -0.0, math.nan, 1])}, axis=0),
    *each("Unique", {"x": integers(3, 9, high=2)}, axis=1),
    *each("Unique", {"x": strings(["b", "a", "b"])}, axis=0),
    *each("Bincount", {"x": integers(20, high=7), "weights": floats(20)}, size=5),
    *each("DenseBincount", {"x": integers(3, 6), "weights": f32([])}, size=4, binaryOutput=True),
    *each("Complex", {"real": X, "imag": UNIT}),
    *each("ComplexAbs", {"x": WAVE}),
    *each("Real Imag FFT IFFT", {"input": WAVE}),
    *each("Einsum", [X, UNIT], equation="ij,kj->ki"),
    *each("EluGrad", {"dy": X, "y": UNIT}),
    *each(
        "_FusedMatMul",
        {"a": X, "b": floats(5, 5), "bias": OTHER},
        transposeA=False,
        transposeB=True,
        activation="leakyrelu",
        leakyreluAlpha=0.3,
    ),
    *each("Fill", {}, shape=[2, 3], value=4, dtype="int32"),
    *each("Fill", {}, shape=[2], value="é"),
    *each("Range", {}, start=5, stop=1, step=1, dtype="int32"),
    *each("Range", {}, start=0.5, stop=3, step=0.75, dtype="float32"),
    *each("LinSpace", {}, start=4, stop=-1, num=6),
    *each("OneHot", {"indices": i32([[2, -1], [0, 3]])}, depth=3, onValue=5, offValue=-1, dtype="float32"),
    *each("Diag", {"x": integers(2, 2)}),
    *each("BroadcastArgs", {"s0": i32([4, 1, 3]), "s1": i32([2, 1])}),
    *each("MirrorPad", {"x": X}, paddings=[[2, 1], [0, 3]], mode="reflect"),
    *each("MirrorPad", {"x": X}, paddings=[[3, 1], [0, 3]], mode="symmetric"),
    *each("DepthToSpace", {"x": floats(1, 2, 3, 8)}, blockSize=2, dataFormat="NHWC"),
    *each(
        "StridedSlice",
        {"x": IMAGE},
        begin=[1, 0, 0, 1],
        end=[2, 0, 0, 0],
        strides=[1, 1, 1, 1],
        **MASKS | {"ellipsisMask": 2, "newAxisMask": 4, "shrinkAxisMask": 1, "endMask": 8},
    ),
    *each("StridedSlice", {"x": IMAGE}, begin=[0, -2], end=[9, 0], strides=[1, -2], **MASKS | {"beginMask": 1}),
    *each("GatherV2", {"x": IMAGE, "indices": integers(2, 3)}, axis=2, batchDims=1),
    *each("GatherNd", {"params": IMAGE, "indices": i32([[1, 6], [0, 2]])}),
    *each("ScatterNd", {"indices": i32([[3], [0], [3]]), "updates": X}, shape=[4, 5]),
    *each("TensorScatterUpdate", {"tensor": X, "indices": i32([[2, 1], [0, 4]]), "updates": f32([7, 8])}),
    *each("Concat", [WORDS, WORDS[:2]], axis=0),
    *each("Equal Less GreaterEqual", {"a": WORDS, "b": strings("a b,c")}),
    *each(
        "FusedConv2D",
        {"x": floats(2, 3, 7, 6), "filter": FILTER, "bias": floats(4), "preluActivationWeights": floats(4, seed=1)},
        strides=1,
        pad=[[0, 0], [0, 0], [2, 0], [1, 1]],
        dilations=[2, 1],
        dataFormat="NCHW",
        activation="prelu",
    ),
    *each("FusedDepthwiseConv2D", {"x": IMAGE, "filter": FILTER, "bias": floats(12)}, activation="relu6", **WINDOW),
    *each(
        "Conv2D",
        {"x": IMAGE, "filter": floats(2, 2, 3, 1)},
        **WINDOW | {"strides": 3, "pad": 1, "dimRoundingMode": "ceil"},
    ),
    *each("Conv2DBackpropFilter", {"x": IMAGE, "dy": floats(2, 4, 6, 4)}, filterShape=FILTER.shape, **WINDOW),
    *each(
        "DepthwiseConv2dNativeBackpropFilter",
        {"x": IMAGE, "dy": floats(2, 4, 6, 12)},
        filterShape=FILTER.shape,
        **WINDOW,
    ),
    *each(
        "DepthwiseConv2dNativeBackpropInput",
        {"dy": floats(2, 4, 6, 12), "filter": FILTER},
        inputShape=IMAGE.shape,
        **WINDOW,
    ),
    *each(
        "Conv3DBackpropFilterV2",
        {"x": VOLUME, "dy": floats(1, 2, 2, 2, 3)},
        filterShape=[2, 2, 2, 2, 3],
        strides=2,
        pad="valid",
    ),
    *each(
        "Conv3DBackpropInputV2",
        {"dy": floats(1, 2, 2, 2, 3), "filter": floats(2, 2, 2, 2, 3)},
        inputShape=VOLUME.shape,
        strides=2,
        pad="valid",
    ),
    *each(
        "Dilation2DBackpropInput Dilation2DBackpropFilter",
        {"x": np.round(IMAGE), "filter": np.round(floats(2, 3, 3)), "dy": floats(2, 7, 3, 3)},
        **MORPHOLOGY,
    ),
    *each("AvgPool", {"x": IMAGE}, filterSize=3, strides=2, pad=1, dimRoundingMode="round"),
    *each("MaxPool", {"x": np.where(IMAGE > 1.8, np.nan, IMAGE)}, **POOL),
    *each("AvgPoolGrad", {"dy": floats(2, 4, 3, 3), "input": IMAGE}, **POOL),
    *each("MaxPoolGrad", {"dy": floats(2, 4, 3, 3), "input": np.round(IMAGE), "output": floats(2, 4, 3, 3)}, **POOL),
    *each("AvgPool3DGrad MaxPool3DGrad", {"dy": floats(1, 3, 2, 3, 2), "input": VOLUME}, **POOL_3D),
    *each("MaxPoolWithArgmax", {"x": np.round(IMAGE)}, includeBatchInIndex=True, **POOL),
    *each("LRNGrad", {"x": f32([[[[1, -2]]]]), "y": f32([[[[1, -2]]]]) * 4.5**-0.75, "dy": f32([[[[3, 1]]]])}, **LRN),
    *each(
        "ResizeBilinear ResizeNearestNeighbor",
        {"images": IMAGE},
        size=[10, 4],
        alignCorners=False,
        halfPixelCenters=True,
    ),
    *each(
        "ResizeBilinearGrad ResizeNearestNeighborGrad",
        {"images": IMAGE[:, :6], "dy": floats(2, 9, 4, 3)},
        alignCorners=False,
    ),
    *each(
        "CropAndResize",
        {"image": IMAGE, "boxes": f32([[0, 0, 1, 1], [0.9, -0.2, 0.1, 0.7], [0, 0, 1, 1]]), "boxInd": i32([1, 0, 2])},
        cropSize=[8, 4],
        method="bilinear",
        extrapolationValue=9,
    ),
    *each(
        "CropAndResize",
        {"image": IMAGE, "boxes": f32([[0.1, 0.2, 0.7, 1.3]]), "boxInd": i32([1])},
        cropSize=[1, 5],
        method="nearest",
        extrapolationValue=9,
    ),
    *each("FlipLeftRight", {"image": IMAGE}),
    *each("RotateWithOffset", {"image": IMAGE}, radians=0.7, fillValue=[1, 2, 3], center=[0.3, 0.6]),
    *each("RotateWithOffset", {"image": integers(1, 8, 8, 4, high=255)}, radians=-math.pi / 2, fillValue=0, center=0.5),
    *[
        (
            "Transform",
            {"image": IMAGE[:1], "transforms": floats(1, 8) * f32([2, 2, 9, 2, 2, 9, 0.01, 0.01])},
            {"interpolation": method, "fillMode": border, "fillValue": 5, "outputShape": [5, 8]},
        )
        for method, border in [
            ("bilinear", "constant"),
            ("bilinear", "reflect"),
            ("nearest", "wrap"),
            ("nearest", "nearest"),
        ]
    ],
    *each(
        "NonMaxSuppressionV3 NonMaxSuppressionV4",
        {"boxes": BOXES, "scores": np.round(floats(40), 1)},
        padToMaxOutputSize=True,
        **SUPPRESSION,
    ),
    *each(
        "NonMaxSuppressionV5",
        {"boxes": BOXES, "scores": floats(40, low=0)},
        softNmsSigma=0.1,
        **SUPPRESSION | {"scoreThreshold": 0.3, "iouThreshold": 0.5},
    ),
    *each(
        "SparseToDense",
        {"sparseIndices": i32([[0, 1], [2, 0]]), "sparseValues": f32([5, 6]), "defaultValue": f32(-1)},
        outputShape=[3, 2],
    ),
    *each(
        "SparseFillEmptyRows",
        {
            "indices": i32([[3, 1], [0, 2], [3, 0]]),
            "values": f32([1, 2, 3]),
            "denseShape": i32([5, 3]),
            "defaultValue": f32(9),
        },
    ),
    *each(
        "SparseReshape",
        {"inputIndices": i32([[0, 1, 5], [1, 2, 3]]), "inputShape": i32([2, 3, 6]), "newShape": i32([-1, 4])},
    ),
    *each("SparseSegmentMean SparseSegmentSum", SEGMENTS),
    *each("RaggedRange", {"starts": i32([0, 5, 8]), "limits": i32([3, 3, 1]), "deltas": i32([2, 1, -3])}),
    *each(
        "RaggedGather",
        {
            "paramsNestedSplits": [i32([0, 1, 3]), i32([0, 2, 2, 5])],
            "paramsDenseValues": floats(5, 2),
            "indices": i32([[1, 0], [1, 1]]),
        },
        outputRaggedRank=3,
    ),
    *each(
        "RaggedTensorToTensor",
        {
            "shape": i32([3, -1, 2]),
            "values": OTHER,
            "defaultValue": f32(9),
            "rowPartitionTensors": [i32([0, 1, 3]), i32([0, 2, 2, 5])],
        },
        rowPartitionTypes=["ROW_SPLITS"] * 2,
    ),
    *each(
        "RaggedTensorToTensor",
        {
            "shape": i32([-1, -1]),
            "values": X[:, 0],
            "defaultValue": f32(9),
            "rowPartitionTensors": [i32(4), i32([0, 2, 2])],
        },
        rowPartitionTypes=["FIRST_DIM_SIZE", "VALUE_ROWIDS"],
    ),
    *each("StaticRegexReplace", {"x": WORDS}, pattern=r"(\w)(\W+)", rewrite="$2[$1$$$&$3]", replaceGlobal=True),
    *each("StaticRegexReplace", {"x": WORDS}, pattern="[a ]", rewrite=r"\1$`", replaceGlobal=False),
    *each("StringToHashBucketFast", {"input": np.append(WORDS, ["ab", "y" * 20, "z" * 40])}, numBuckets=1_000_003),
    *each("StringSplit", {"input": WORDS, "delimiter": strings(", ")}, skipEmpty=False),
    *each("StringSplit", {"input": WORDS, "delimiter": strings(" ")}, skipEmpty=True),
    *each("StringSplit", {"input": WORDS[:2], "delimiter": strings("")}, skipEmpty=True),
    *[
        (
            "StringNGrams",
            {"data": strings(list("abcdé")), "dataSplits": i32([0, 4, 4, 5])},
            {
                "separator": "|",
                "nGramWidths": widths,
                "leftPad": "<",
                "rightPad": ">",
                "padWidth": padding,
                "preserveShortSequences": True,
            },
        )
        for widths, padding in [([2, 3], -1), ([3], 0), ([5, 1], 1), ([6], 1)]
    ],
]
