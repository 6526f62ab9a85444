"""Writes the seeds and the dictionary of a fuzz target. Usage: seeds.py TARGET FOLDER"""

import json
import math
import re
import struct
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
TEXT = "ab <s>a  1234 b's\né".encode()
WORDS = ["<s>", "a", "b", "Ġ", "ab", "Ġa", "1", "Ã", "©", "Ã©"]
MERGES = ["a b", "Ġ a", "Ã ©"]
# SentencePiece's, with their types.
PIECES = {
    "<unk>": 2,
    "<s>": 3,
    "</s>": 3,
    "▁a": 1,
    "ab": 1,
    "▁": 1,
    "a": 1,
    "b": 1,
    "12": 4,
}
PIECES |= {f"<0x{byte:02X}>": 6 for byte in range(256)}


def parts(*contents):
    """Joins the files of one input. Objects become JSON."""
    encoded = (c if isinstance(c, bytes) else json.dumps(c).encode() for c in contents)
    return b"\n@@@@\n".join(encoded)


def varint(number):
    number %= 1 << 64
    return (
        bytes([number])
        if number < 128
        else bytes([number & 127 | 128]) + varint(number >> 7)
    )


def proto(fields):
    """A Protocol Buffers message, from its fields by number. A list is a repeated field."""
    message = b""
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                message += varint(number << 3) + varint(value)
            elif isinstance(value, float):
                message += varint(number << 3 | 5) + struct.pack("<f", value)
            else:
                data = proto(value) if isinstance(value, dict) else value
                data = data.encode() if isinstance(data, str) else data
                message += varint(number << 3 | 2) + varint(len(data)) + data
    return message


def llama_tensors(width, names):
    """The shapes of a one-layer model with two heads, under a format's names."""
    square, half, vector = (width, width), (width // 2, width), (width,)
    shapes = [(4, width), vector, vector, square, half, half, square, vector]
    shapes += [square] * 3
    return {f"{name}.weight": shape for name, shape in zip(names, shapes, strict=True)}


def gguf_value(value):
    """The type and the bytes of a value."""
    if isinstance(value, list):
        kind = 5 if type(value[0]) is int else gguf_value(value[0])[0]
        items = b"".join(gguf_value(item)[1] for item in value)
        return 9, struct.pack("<IQ", kind, len(value)) + items
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    kind, code = {bool: (7, "?"), int: (4, "I"), float: (6, "f")}[type(value)]
    return kind, struct.pack("<" + code, value)


def gguf_file(fields, tensors, quantized=False):
    head = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(fields))
    for key, value in fields.items():
        kind, content = gguf_value(value)
        head += gguf_value(key)[1] + struct.pack("<I", kind) + content
    data = b""
    for name, shape in tensors.items():
        kind, size = (2, 18 / 32) if quantized and len(shape) == 2 else (0, 4)
        layout = f"<I{len(shape)}QIQ"
        head += gguf_value(name)[1]
        head += struct.pack(layout, len(shape), *shape[::-1], kind, len(data))
        data += bytes(math.ceil(math.prod(shape) * size / 32) * 32)
    return head + bytes(-len(head) % 32) + data


def gguf():
    layer = (
        "attn_norm attn_q attn_k attn_v attn_output ffn_norm ffn_gate ffn_up ffn_down"
    )
    names = ["token_embd", "output_norm"] + [f"blk.0.{name}" for name in layer.split()]
    for width in (4, 32):
        fields = {
            "general.architecture": "llama",
            "general.alignment": 32,
            "llama.block_count": 1,
            "llama.embedding_length": width,
            "llama.feed_forward_length": width,
            "llama.attention.head_count": 2,
            "llama.attention.head_count_kv": 1,
            "llama.attention.layer_norm_rms_epsilon": 1e-5,
            "llama.rope.freq_base": 1e4,
            "llama.rope.dimension_count": width // 2,
            "tokenizer.ggml.eos_token_id": 0,
        }
        tensors = llama_tensors(width, names)
        yield parts(TEXT, gguf_file(fields, tensors, quantized=width == 32))
    halves = [dict(list(tensors.items())[first::2]) for first in (0, 1)]
    split = {"split.count": 2, "split.tensors.count": len(tensors)}
    first = gguf_file(fields | split | {"split.no": 0}, halves[0], quantized=True)
    yield parts(
        TEXT, first, gguf_file(split | {"split.no": 1}, halves[1], quantized=True)
    )
    fields = {
        "model": "llama",
        "tokens": list(PIECES),
        "token_type": list(PIECES.values()),
    }
    fields |= {
        "scores": [-float(rank) for rank in range(len(PIECES))],
        "bos_token_id": 1,
    }
    yield parts(
        TEXT, gguf_file({f"tokenizer.ggml.{k}": v for k, v in fields.items()}, {})
    )
    for family in ("gpt-2", "llama-bpe"):
        fields = {"model": "gpt2", "pre": family, "tokens": WORDS, "merges": MERGES}
        fields |= {
            "token_type": [3, *[1] * 8, 4],
            "bos_token_id": 0,
            "add_bos_token": True,
        }
        fields = {f"tokenizer.ggml.{key}": value for key, value in fields.items()}
        yield parts(TEXT, gguf_file(fields | {"nested": [[1], [2]]}, {}))


def safetensors_file(tensors):
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, shape in tensors.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    return struct.pack("<Q", len(text)) + text + bytes(end)


def safetensors():
    layer = ["input_layernorm", *(f"self_attn.{name}_proj" for name in "qkvo")]
    layer += [
        "post_attention_layernorm",
        "mlp.gate_proj",
        "mlp.up_proj",
        "mlp.down_proj",
    ]
    names = ["model.embed_tokens", "model.norm"] + [
        f"model.layers.0.{n}" for n in layer
    ]
    tensors = llama_tensors(4, names)
    config = {"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 4}
    config |= {
        "intermediate_size": 4,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
    }
    config |= {"vocab_size": 4, "rms_norm_eps": 1e-5, "tie_word_embeddings": True}
    yield parts(config, {"eos_token_id": [1, 2]}, safetensors_file(tensors))
    scaling = {
        "rope_type": "llama3",
        "factor": 8.0,
        "original_max_position_embeddings": 8,
    }
    scaling |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    config |= {"rope_scaling": scaling, "rope_theta": 100.0, "head_dim": 2}
    names = {
        name: "ab"[number % 2] + ".safetensors" for number, name in enumerate(tensors)
    }
    shards = [
        safetensors_file(dict(list(tensors.items())[first::2])) for first in (0, 1)
    ]
    yield parts(config, b"", b"", {"weight_map": names}, *shards)


def tokenizer():
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    file = {"model": {"type": "BPE", "vocab": vocabulary, "merges": MERGES}}
    file["pre_tokenizer"] = {"type": "ByteLevel", "add_prefix_space": False}
    yield parts(TEXT, file)
    steps = [{"type": "Digits", "individual_digits": True}, file["pre_tokenizer"]]
    file["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    file["model"] |= {
        "merges": [line.split() for line in MERGES],
        "ignore_merges": True,
    }
    file["added_tokens"] = [
        {"id": 0, "content": "<s>", "special": True},
        {"id": 12, "content": "<s>a", "normalized": True},
    ]
    file["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
        "special_tokens": {"<s>": {"ids": [0]}},
    }
    file["normalizer"] = {"type": "NFC"}
    yield parts(TEXT, file)
    vocabulary = {piece: number for number, piece in enumerate(PIECES)}
    model = {
        "type": "BPE",
        "vocab": vocabulary,
        "merges": ["▁ a", "a b"],
        "byte_fallback": True,
    }
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}
    yield parts(
        TEXT, {"model": model, "pre_tokenizer": metaspace, "decoder": metaspace}
    )
    pieces = [
        {1: text, 2: -float(vocabulary[text]), 3: kind} for text, kind in PIECES.items()
    ]
    model = proto({1: pieces, 2: {3: 2, 35: 1}, 3: {1: "identity", 4: 0}})
    yield parts(TEXT, b"", {"add_bos_token": True, "legacy": False}, model)


def onnx_tensor(value, name=""):
    """Of floats or integers. A tuple is the shape of a tensor of zeros."""
    if isinstance(value, tuple):
        return {1: list(value), 2: 1, 8: name, 9: bytes(4 * math.prod(value))}
    items = value if isinstance(value, list) else [value]
    kind, field = (1, 4) if isinstance(items[0], float) else (7, 7)
    return {
        1: [len(items)] if isinstance(value, list) else [],
        2: kind,
        8: name,
        field: items,
    }


def onnx_model(op, operands, attributes, outputs=("y",)):
    """One node. "x" is an input of shape [n, 2, 3, 4], and all other operands are constants."""
    kinds = {float: (2, 1), int: (3, 2), str: (4, 3), dict: (6, 5), list: (8, 7)}
    node = {1: [], 2: list(outputs), 4: op, 5: []}
    for name, value in attributes.items():
        field, kind = kinds[type(value)]
        node[5].append({1: name, field: value, 20: kind})
    constants = []
    for number, operand in enumerate(operands):
        node[1].append(operand if isinstance(operand, str) else f"c{number}")
        if not isinstance(operand, str):
            given = isinstance(operand, dict)
            constants.append(
                (operand if given else onnx_tensor(operand)) | {8: f"c{number}"}
            )
    x = {1: "x", 2: {1: {1: 1, 2: {1: [{2: "n"}, {1: 2}, {1: 3}, {1: 4}]}}}}
    graph = {
        1: [{1: "input", 2: "x", 4: "Relu"}, node],
        5: constants,
        11: x | {1: "input"},
    }
    return proto({1: 8, 8: {2: 18}, 7: graph | {12: [{1: name} for name in outputs]}})


def onnx():
    window = {"kernel_shape": [2, 2], "strides": [1, 2], "pads": [1, 0, 0, 1]}
    branch = {1: {1: "x", 2: "z", 4: "Neg"}, 12: {1: "z"}}
    for op, operands, attributes in [
        ("Conv", ["x", (2, 1, 2, 2), (2,)], window | {"group": 2, "dilations": [1, 1]}),
        ("ConvTranspose", ["x", (2, 1, 2, 2)], window | {"output_padding": [0, 1]}),
        ("MaxPool", ["x"], window | {"ceil_mode": 1}),
        ("AveragePool", ["x"], {"kernel_shape": [2, 2], "auto_pad": "SAME_UPPER"}),
        ("Resize", ["x", "", [1.0, 1.0, 2.0, 1.5]], {"mode": "linear"}),
        ("Gemm", [(2, 3), (4, 3), (4,)], {"transB": 1, "alpha": 2.0}),
        ("MatMul", ["x", (4, 2)], {}),
        ("BatchNormalization", ["x", (2,), (2,), (2,), (2,)], {"epsilon": 1e-5}),
        ("LayerNormalization", ["x", (4,)], {"axis": -1}),
        ("LRN", ["x"], {"size": 3}),
        ("Slice", ["x", [3], [-9], [3], [-2]], {}),
        ("Pad", ["x", [0, 0, 1, 1, 0, 0, 1, -1]], {"mode": "reflect"}),
        ("Reshape", ["x", [0, -1, 2]], {}),
        ("Expand", ["x", [2, 1, 1, 1, 1]], {}),
        ("Tile", ["x", [1, 2, 1, 2]], {}),
        ("Unsqueeze", ["x", [-1]], {}),
        ("Transpose", ["x"], {"perm": [0, 3, 1, 2]}),
        ("SpaceToDepth", [(1, 1, 2, 4)], {"blocksize": 2}),
        ("Concat", ["x", "x"], {"axis": 1}),
        ("Gather", ["x", [1, -1]], {"axis": 2}),
        ("GatherND", ["x", [0, 1]], {}),
        ("ScatterElements", [(4,), [1, 2], (2,)], {"axis": 0}),
        ("ScatterND", ["x", [0, 1], (3, 4)], {}),
        ("ReduceMean", ["x", [1, 3]], {"keepdims": 0}),
        ("ArgMax", ["x"], {"axis": 2}),
        ("Trilu", ["x", 1], {"upper": 0}),
        ("Range", [1, 9, 2], {}),
        ("ConstantOfShape", [[2, 3]], {}),
        ("Cast", ["x"], {"to": 10}),
        ("Mod", [[7, -7], 3], {}),
        ("If", [{2: 9, 9: b"\1"}], {"then_branch": branch, "else_branch": branch}),
    ]:
        yield onnx_model(op, operands, attributes)
    yield onnx_model("Split", ["x", [1, 3]], {"axis": 3}, ("y", "z"))
    place = [{1: "location", 2: "data"}, {1: "offset", 2: "4"}, {1: "length", 2: "16"}]
    yield parts(onnx_model("Add", ["x", {1: 4, 2: 1, 13: place, 14: 1}], {}), bytes(20))


def wire():
    """See plugins/mpi/wire.h. A split of one node, on a constant or a state, goes to an output."""

    def command(kind, handle, size, payload=b""):
        return struct.pack("<IIQQQ", kind, 0, handle, 0, size) + payload

    def padded(numbers, count):
        return struct.pack(f"<{count}q", *numbers, *[0] * (count - len(numbers)))

    def value(offset, lifetime, shape):
        return struct.pack("<QQIIq", 1, offset, lifetime, 0, len(shape)) + padded(
            shape, 8
        )

    def operand(index, rows):
        return (
            struct.pack("<Qqq", index, 0, 2) + padded([rows, 4], 8) + padded([4, 1], 8)
        )

    add, matmul, softmax = 32, 70, 112
    for op, lifetime, shape, inputs in [
        (add, 3, [4, 4], [operand(0, -1), operand(1, -1)]),
        (matmul, 2, [16], [operand(0, -1), operand(1, 4)]),
        (softmax, 2, [16], [operand(0, -1)]),
    ]:
        split = (
            struct.pack("<4Q", 1, 3, 1, len(inputs) + 1) + padded([4], 16) + bytes(16)
        )
        split += (
            value(0, 1, [-1, 4]) + value(256, lifetime, shape) + value(512, 1, [-1, 4])
        )
        split += struct.pack(
            "<IIiIIHHqddII168x", op, len(inputs), 0, 0, 1, 0, 0, 0, 0, 0, 0, 0
        )
        split += b"".join(inputs) + operand(2, -1)
        compiling = [command(2, 2, len(split)), command(4, 2, len(split), split)]
        compiling += [command(7, 2, len(split)), command(3, 2, 0)]
        running = [
            command(8, 2, 128, padded([3], 16)),
            command(6, 1, 768),
            command(9, 2, 0),
        ]
        yield parts(
            command(2, 1, 1024),
            command(5, 1, 64),
            *compiling,
            *running,
            command(1, 0, 1024),
        )


def array():
    for descriptor, order in (("<f4", False), (">i2", True)):
        header = repr(
            {"descr": descriptor, "fortran_order": order, "shape": (2, 3)}
        ).ljust(117)
        data = bytes(6 * int(descriptor[2]))
        yield parts(
            b"",
            b"\x93NUMPY\1\0" + struct.pack("<H", 118) + header.encode() + b"\n" + data,
        )
    yield parts(b"b", safetensors_file({"a": (2,), "b": (2, 3)}))
    yield parts(b"", gguf_file({}, {"a": (2, 32)}, quantized=True))
    # A .tet file with a raw tile, and a zstd tile that is one run of a byte.
    directory = struct.pack("<4I8s4q", 1, 1, 2, 0, b"a", 2, 4, 2, 2)
    tiles = [bytes(16), b"\x28\xb5\x2f\xfd\x20\x10\x83\0\0\0"]
    start, size = 40 + len(directory), 32 + 2 * 104
    file = (
        struct.pack("<4s3I3Q", b"TETR", 1, 1, 0, start, size, len(directory))
        + directory
    )
    file += struct.pack("<4sIQ16x", b"TIDX", 1, 2)
    for codec, tile in enumerate(tiles):
        file += struct.pack(
            "<3Q48x3QI4x", 0, 0, codec, start + size + 16 * codec, 16, len(tile), codec
        )
    yield parts(b"a", file + b"".join(tiles))


def settings():
    yield b"mock:1, CPU\nmock:1\nGANTRY_BACKENDS=mock,-mock:2\nGANTRY_THREADS=1"
    yield b"-mock:0\n\nGANTRY_MEMORY=mock:1=1.5 GiB,cpu=500MB\ngantry_optimize = aggressive"
    yield b"\ncpu\nGANTRY_STRATEGY=preferred\nGANTRY_PREFER=blk.[0-3].*=mock,class:matmul=cpu"
    yield b"\n\nGANTRY_CPU_ISA=baseline\nGANTRY_OFFLOAD_MIN_BATCH=32\nGANTRY_LOG=error"


def calibration():
    yield b"=" + b"".join(b"%d\n" % 10**power for power in range(3, 13))


def kernel_cache():
    yield parts(b"a compiled kernel", bytes(32))
    yield parts(b"kernel", b"", struct.pack("<H", 14))


# The string literals of these sources are the target's dictionary.
SOURCES = {
    gguf: ["models/files/gguf.c", "models/llama/*.c", "models/text/read_gguf.c"],
    safetensors: ["models/files/safetensors.c", "models/llama/*.c", "models/model.c"],
    tokenizer: ["models/text/*.c"],
    settings: ["core/base/settings.c", "core/runtime/runtime.c", "core/plan/policy.c"],
    onnx: ["models/onnx/*.c", "models/onnx/ops/*.c"],
    array: ["models/arrays/*.c"],
    wire: [],
    calibration: [],
    kernel_cache: [],
}


def dictionary(patterns):
    words = {"9223372036854775807", "4294967296", "1e308", "null", r"\x0a@@@@\x0a"}
    for pattern in patterns:
        for path in SOURCE.glob(pattern):
            words.update(re.findall(r'"([\w.:-]{2,60})"', path.read_text(), re.ASCII))
    return "".join(f'"{word}"\n' for word in sorted(words))


def main(name, folder):
    target = next(target for target in SOURCES if target.__name__ == name)
    (folder / "seeds").mkdir(parents=True, exist_ok=True)
    for old in (folder / "seeds").iterdir():
        old.unlink()
    for number, seed in enumerate(target()):
        (folder / "seeds" / str(number)).write_bytes(seed)
    (folder / "dictionary").write_text(dictionary(SOURCES[target]))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
