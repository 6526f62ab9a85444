#!/usr/bin/env python3
"""Compares single ops, with seeded random shapes and attributes, with two other implementations.

A result must be that of ONNX Runtime or of ONNX's reference, each of which has faults of its own.
Every op also runs after a pool that changes nothing, where its input has its channels last, and on
constants. Needs numpy, onnx and onnxruntime. Usage: compare_ops.py BUILD [ROUNDS [OP...]]
"""

import ctypes
import sys
import tempfile
import warnings
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

random = np.random.default_rng(1)
DTYPES = ["f4", "f8", "f2", "V2", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]


class Array(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("dtype", c_int),
        ("rank", c_int),
        ("shape", POINTER(c_int64)),
    ]
    _fields_ += [("strides", c_void_p), ("data", c_void_p)]


class Gantry:
    def __init__(self, build):
        self.library = ctypes.CDLL(f"{build}/.libs/libgantry-models.so")
        self.library.gantry_error_message.restype = c_char_p
        self.runtime = self.create("runtime_create", None)

    def call(self, name, *arguments):
        if getattr(self.library, f"gantry_{name}")(*arguments) != 0:
            raise RuntimeError(self.library.gantry_error_message().decode())

    def create(self, name, *arguments):
        handle = c_void_p()
        self.call(name, *arguments, byref(handle))
        return handle

    def run(self, proto, inputs):
        with tempfile.TemporaryDirectory() as folder:
            with open(f"{folder}/model", "wb") as file:
                file.write(proto.SerializeToString())
            model = self.create("onnx_open", f"{folder}/model".encode())
            pairs = []
            for name, array in inputs.items():
                np.save(f"{folder}/{name}.npy", array)
                tensor = self.create("npy_read", f"{folder}/{name}.npy".encode())
                pairs += [
                    ctypes.cast(ctypes.create_string_buffer(name.encode()), c_void_p),
                    tensor,
                ]
        session = self.create("onnx_session_create", self.runtime, model, None)
        try:
            results = POINTER(POINTER(Array))()
            given = (c_void_p * len(pairs))(*pairs)
            self.call(
                "onnx_session_run",
                session,
                c_size_t(len(inputs)),
                given,
                byref(results),
            )
            return [
                self.copy(results[i].contents) for i in range(len(proto.graph.output))
            ]
        finally:
            self.library.gantry_onnx_session_release(session)
            self.library.gantry_onnx_release(model)
            for tensor in pairs[1::2]:
                self.library.gantry_release(tensor)

    @staticmethod
    def copy(array):
        result = np.empty(array.shape[: array.rank], DTYPES[array.dtype])
        ctypes.memmove(result.ctypes.data, array.data, result.nbytes)
        return result


def number(least, most):
    return int(random.integers(least, most + 1))


def numbers(least, most, count):
    return [number(least, most) for _ in range(count)]


def pick(*options):
    return options[number(0, len(options) - 1)]


def floats(*shape):
    return random.standard_normal(shape, np.float32)


def data(least=1, most=4):
    return floats(*numbers(1, 5, number(least, most)))


def longs(values):
    return np.array(values, np.int64)


def axis_of(x):
    return number(-x.ndim, x.ndim - 1)


def axes_of(x):
    return [
        int(a) - pick(0, x.ndim)
        for a in random.permutation(x.ndim)[: number(1, x.ndim)]
    ]


def partner(x):
    return floats(*[pick(1, extent) for extent in x.shape[number(0, x.ndim) :]])


def case(*inputs, outputs=1, opset=22, **attributes):
    return inputs, outputs, opset, attributes


def window(rank, kernel):
    common = {"strides": numbers(1, 3, rank), "kernel_shape": kernel}
    if pick(0, 0, 1):
        # Where a stride passes the window, the peers pad by less than nothing.
        common["strides"] = [number(1, extent) for extent in kernel]
        return {**common, "auto_pad": pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    pads = [number(0, extent - 1) for extent in kernel * 2]
    return {**common, "pads": pads, "dilations": numbers(1, 2, rank)}


def convolution(op):
    rank, group, (inner, outer) = number(1, 3), number(1, 3), numbers(1, 3, 2)
    kernel = numbers(1, 3, rank)
    x = floats(number(1, 2), group * inner, *numbers(5, 8, rank))
    attributes = window(rank, kernel)
    weights = floats(group * outer, inner, *kernel)
    if op == "ConvTranspose":
        weights = floats(group * inner, outer, *kernel)
        attributes["output_padding"] = [
            number(0, step - 1) for step in attributes["strides"]
        ]
        if "SAME" in attributes.get("auto_pad", ""):
            attributes["output_padding"] = [0] * rank
        if "pads" in attributes and pick(0, 0, 1):
            del attributes["pads"]
            lengths = zip(x.shape[2:], attributes["strides"])
            attributes["output_shape"] = [
                (n - 1) * step + number(0, 1) for n, step in lengths
            ]
    return case(
        x, weights, pick(None, floats(group * outer)), group=group, **attributes
    )


def pool(op):
    rank = number(1, 3)
    x = floats(number(1, 2), number(1, 3), *numbers(5, 8, rank))
    attributes = window(rank, numbers(1, 3, rank))
    attributes["ceil_mode"] = number(0, 1) if "pads" in attributes else 0
    if op == "AveragePool":
        return case(x, count_include_pad=number(0, 1), **attributes)
    return case(
        x.round(), outputs=number(1, 2), storage_order=number(0, 1), **attributes
    )


def resize(_):
    x = floats(2, 3, number(1, 7), number(2, 7))
    transforms = (
        "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
    )
    attributes = {
        "mode": pick("nearest", "linear"),
        "nearest_mode": pick(
            "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
        ),
        "coordinate_transformation_mode": pick(
            "tf_crop_and_resize", *transforms.split()
        ),
        "extrapolation_value": 7.0,
        "exclude_outside": 0,
        "axes": pick([2, 3], [3, 2]),
    }
    roi = np.float32([0.11, -0.13, 0.83, 1.17])
    if pick(0, 1):
        return case(
            x, roi, np.float32([pick(1.5, 2, 3.25), pick(1, 1.25, 4)]), **attributes
        )
    policy = pick("stretch", "stretch", "not_larger", "not_smaller")
    sizes = longs(numbers(4, 9, 2))
    return case(x, roi, None, sizes, keep_aspect_ratio_policy=policy, **attributes)


def slicing(_):
    x = data()
    axes = axes_of(x)
    steps = [pick(1, 2, 3, -1, -2) for _ in axes]
    ends = [pick(number(-7, 7), 2**63 - 1 if step > 0 else -(2**63)) for step in steps]
    return case(x, *map(longs, (numbers(-7, 7, len(axes)), ends, axes, steps)))


def pad(_):
    x = floats(*numbers(4, 6, number(1, 4)))
    axes = axes_of(x)
    mode = pick("constant", "reflect", "edge", "wrap")
    pads = numbers(-1 if mode in ("constant", "edge") else 0, 3, 2 * len(axes))
    return case(x, longs(pads), pick(None, floats()), longs(axes), mode=mode)


def by_element(op):
    x = data()
    axis = axis_of(x)
    shape = [number(1, extent) for extent in x.shape]
    reduction = pick("none", "add", "mul", "max", "min")
    shape[axis] = 1 if reduction == "none" else number(1, 9)
    indices = random.integers(-x.shape[axis], x.shape[axis], shape)
    if op == "GatherElements":
        return case(x, indices, axis=axis)
    return case(x, indices, floats(*shape), axis=axis, reduction=reduction)


def by_tuple(op):
    x = data(2)
    batch = number(0, x.ndim - 1) if op == "GatherND" else 0
    extents = np.array(x.shape[batch : number(batch + 1, x.ndim)])
    shape = (*x.shape[:batch], *numbers(1, 6, number(1, 2)))
    indices = random.integers(-extents, extents, (*shape, len(extents)))
    if op == "GatherND":
        return case(x, indices, batch_dims=batch)
    updates = floats(*shape, *x.shape[len(extents) :])
    return case(x, indices, updates, reduction=pick("add", "mul", "max", "min"))


def reduction(op):
    x = abs(data()) if op == "ReduceLogSum" else data()
    if pick(0, 1) and op != "ReduceSum":
        return case(x, opset=13, axes=axes_of(x), keepdims=number(0, 1))
    options = {"keepdims": number(0, 1), "noop_with_empty_axes": number(0, 1)}
    return case(x, pick(None, longs(axes_of(x)), longs(axes_of(x))), **options)


def row_norm(op):
    x = data()
    axis = axis_of(x)
    scale, bias = floats(*x.shape[axis:]), floats(*x.shape[axis:])
    if op == "RMSNormalization":
        return case(x, scale, axis=axis, epsilon=0.1, opset=23)
    return case(x, scale, pick(None, bias), axis=axis, epsilon=0.1, outputs=pick(1, 3))


def channel_norm(op):
    groups = number(1, 3)
    x = floats(2, groups * number(1, 2), *numbers(2, 4, number(1, 3)))
    count = 4 if op == "BatchNormalization" else 2
    extra = {"num_groups": groups} if op == "GroupNormalization" else {}
    return case(
        x, *(abs(floats(x.shape[1])) for _ in range(count)), epsilon=0.01, **extra
    )


def gemm(_):
    (m, n, k), (a, b) = numbers(1, 5, 3), numbers(0, 1, 2)
    left, right = floats(*(m, k)[:: 1 - 2 * a]), floats(*(k, n)[:: 1 - 2 * b])
    bias = pick(None, partner(floats(m, n)))
    return case(
        left,
        right,
        bias,
        transA=a,
        transB=b,
        alpha=pick(1.0, 0.5),
        beta=pick(1.0, -2.0),
    )


def concat(_):
    x = data()
    axis = axis_of(x)
    parts = [
        np.repeat(floats(*x.shape), number(0, 2), axis) for _ in range(number(0, 3))
    ]
    return case(x, *parts, axis=axis)


def split(_):
    x = data()
    axis = axis_of(x)
    first = number(0, x.shape[axis])
    return case(x, longs([first, x.shape[axis] - first]), axis=axis, outputs=2)


def whole(x):
    return np.array(x * 9).astype(np.int32) | np.int32(1)


def of_data(make, least=1):
    return lambda _: make(data(least))


CASES = {
    "Conv ConvTranspose": convolution,
    "AveragePool MaxPool": pool,
    "Resize": resize,
    "Slice": slicing,
    "Pad": pad,
    "GatherElements ScatterElements": by_element,
    "GatherND ScatterND": by_tuple,
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin": reduction,
    "ReduceProd ReduceSum ReduceSumSquare": reduction,
    "LayerNormalization RMSNormalization": row_norm,
    "BatchNormalization GroupNormalization InstanceNormalization": channel_norm,
    "Gemm": gemm,
    "Concat": concat,
    "Split": split,
    "Erf Round Tan Sign Mish Softplus Softsign HardSwish IsNaN": of_data(
        lambda x: case(x * 9)
    ),
    "Celu Elu Selu LeakyRelu ThresholdedRelu HardSigmoid": of_data(
        lambda x: case(x, alpha=0.7)
    ),
    "Swish": of_data(lambda x: case(x, alpha=pick(1.0, 0.7), opset=24)),
    "Gelu": of_data(lambda x: case(x * 3, approximate=pick("none", "tanh"))),
    "IsInf": of_data(lambda x: case(x / x.round(), detect_negative=number(0, 1))),
    "Add Sub Div Max Mean PRelu Greater CastLike": of_data(
        lambda x: case(x, partner(x))
    ),
    "Pow": of_data(lambda x: case(abs(x), pick(partner(x), np.float32([2]), longs(3)))),
    "Mod": of_data(lambda x: case(whole(x), whole(partner(x)), fmod=number(0, 1))),
    "BitwiseAnd BitwiseOr BitwiseXor": of_data(
        lambda x: case(whole(x), whole(partner(x)))
    ),
    "Clip": of_data(lambda x: case(x, pick(None, floats()), pick(None, floats()))),
    "Softmax LogSoftmax": of_data(
        lambda x: case(x, axis=axis_of(x), opset=pick(11, 13))
    ),
    "LpNormalization": of_data(lambda x: case(x, axis=axis_of(x), p=number(1, 2))),
    "LRN": lambda _: case(floats(2, 6, 3, 2), size=pick(1, 3, 5), alpha=0.5, bias=2.0),
    "GlobalAveragePool GlobalMaxPool": of_data(case, 3),
    "ArgMax ArgMin": of_data(
        lambda x: case(
            x.round(),
            axis=axis_of(x),
            keepdims=number(0, 1),
            select_last_index=number(0, 1),
        )
    ),
    "CumSum CumProd": of_data(
        lambda x: case(
            x, longs(axis_of(x)), exclusive=number(0, 1), reverse=number(0, 1), opset=26
        )
    ),
    "Gather": of_data(
        lambda x: case(x, longs(pick(0, -1, [[0, -1]], [])), axis=axis_of(x))
    ),
    "Tile": of_data(lambda x: case(x, longs(numbers(0, 3, x.ndim)))),
    "Expand": of_data(
        lambda x: case(x[..., None], longs([*partner(x).shape, number(1, 3)]))
    ),
    "Transpose": of_data(lambda x: case(x, perm=random.permutation(x.ndim).tolist())),
    "Unsqueeze": of_data(lambda x: case(x, longs([axis_of(x)]))),
    "Trilu": of_data(lambda x: case(x, longs(number(-4, 4)), upper=number(0, 1)), 2),
    "DepthToSpace": lambda _: case(
        floats(2, 8, 2, 3), blocksize=2, mode=pick("DCR", "CRD")
    ),
    "SpaceToDepth": lambda _: case(
        floats(2, 2, 6, 12), blocksize=pick(2, 3), mode=pick("DCR", "CRD"), opset=28
    ),
}


def make_model(op, made, form):
    arrays, output_count, opset, attributes = made
    names = ["" if array is None else "abcdefgh"[i] for i, array in enumerate(arrays)]
    given = {name: np.asarray(array) for name, array in zip(names, arrays) if name}
    nodes = []
    if (
        form == "channels last"
        and given["a"].ndim in (3, 4, 5)
        and given["a"].dtype == "f4"
    ):
        names[0], kernel = "pooled", [1] * (given["a"].ndim - 2)
        nodes = [helper.make_node("MaxPool", ["a"], ["pooled"], kernel_shape=kernel)]
    outputs = [f"y{i}" for i in range(output_count)]
    nodes.append(helper.make_node(op, names, outputs, **attributes))
    tensors = [numpy_helper.from_array(array, name) for name, array in given.items()]
    inputs = [
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in tensors
    ]
    first = {"inputs": len(given), "channels last": 1, "constants": 0}[form]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, op, inputs[:first], results, tensors[first:])
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10
    )
    return model, dict(list(given.items())[:first])


def peer_results(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    for make in (
        lambda: onnxruntime.InferenceSession(model.SerializeToString(), options),
        lambda: ReferenceEvaluator(model),
    ):
        try:
            yield make().run(None, inputs)
        except Exception:  # noqa: BLE001, S112 - neither has every combination of attributes
            continue


def agree(actual, expected):
    return all(
        (a.dtype, a.shape) == (e.dtype, e.shape) and np.allclose(a, e, 1e-4, 2e-5, True)
        for a, e in zip(actual, expected, strict=True)
    )


def find_fault(gantry, op, made):
    """An empty text if there is none, and None if no peer has an answer."""
    answers = list(peer_results(*make_model(op, made, "inputs")))
    for form in ("inputs", "channels last", "constants") if answers else ():
        try:
            actual = gantry.run(*make_model(op, made, form))
        except RuntimeError as error:
            return f"{form}: {error}"
        if not any(agree(actual, answer) for answer in answers):
            return f"{form}: {actual[0].shape} differs from {[a[0].shape for a in answers]}"
    return "" if answers else None


def main():
    build, rounds, *chosen = sys.argv[1:] + ["20"] * (len(sys.argv) == 2)
    warnings.simplefilter("ignore")
    gantry = Gantry(build)
    faults = []
    for ops, make in CASES.items():
        for op in (op for op in ops.split() if op in chosen or not chosen):
            for _ in range(int(rounds)):
                made = make(op)
                faults.append(find_fault(gantry, op, made))
                if faults[-1]:
                    shown = [a if a is None or a.size < 9 else a.shape for a in made[0]]
                    print(op, shown, *made[1:], faults[-1])
    passed, skipped = faults.count(""), faults.count(None)
    failed = len(faults) - passed - skipped
    print(f"{passed} passed, {failed} failed, {skipped} without an answer from a peer")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
