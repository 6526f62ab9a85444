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


def parts(*contents):
    """Joins the files of one input. Objects become JSON."""
    encoded = (c if isinstance(c, bytes) else json.dumps(c).encode() for c in contents)
    return b"\n@@@@\n".join(encoded)


def llama_tensors(width, names):
    """The shapes of a one-layer model with two heads, under a format's names."""
    square, half, vector = (width, width), (width // 2, width), (width,)
    shapes = [(4, width), vector, vector, square, half, half, square, vector]
    shapes += [square] * 3
    return {f"{name}.weight": shape for name, shape in zip(names, shapes, strict=True)}


def gguf_value(value):
    """The type and the bytes of a value."""
    if isinstance(value, list):
        kind = 5 if isinstance(value[0], int) else gguf_value(value[0])[0]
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
    scaling = {"rope_type": "default"}
    config |= {"rope_scaling": scaling, "rope_theta": 100.0, "head_dim": 2}
    yield parts(config, b"", safetensors_file(tensors))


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
    yield parts(TEXT, file)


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
