#!/usr/bin/env python3
"""Compare Gantry with the gguf, tokenizers and transformers packages.

Usage: compare_peers.py BUILD_FOLDER [MODEL_FOLDER [GGUF_FILE...]]

MODEL_FOLDER is a Hugging Face Llama, such as the one that scripts/demo downloads, and the GGUF
files are conversions of it. A comparison that lacks its package or its model is skipped.
"""

import ctypes
import importlib
import json
import random
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

TEXTS = [
    "Hello, world! It's what they've said; I'LL go.",
    "naïve café, São Paulo, Ångström, e\u0301, Привет, مرحبا, नमस्ते",
    "日本語のテキストと中文，한국어。",
    "😀 👩‍👩‍👧‍👦 🇫🇷👍🏽!",
    "1234567 3.14159 1,000 x2 ٣٤٥ ½ Ⅷ ２０",
    "a  b   c    d \t\n\n  \r\n e\u00a0\u00a0f\u3000g \u180e h   ",
    "<|im_start|>user\nHi<|im_end|>\n<|im_sta <|endoftext|>",
    "\x00\x04\x1c\x7f\x85 \U000f0000",
    "",
]
PROMPT = "The café in Kyoto (京都) opened in 1987. The capital of France is"
LONG_PROMPT = " ".join(f"Line {i} says that {i} + {i} is {2 * i}." for i in range(40))

# Relative L2 errors of the logits. A trained model's activations have outliers, so rounding them
# to 8 bits for block weights costs more than with random weights; llama.cpp also reaches 0.12.
DENSE_TOLERANCE = 4e-3
BLOCK_TOLERANCE = 0.2


def need(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        raise unittest.SkipTest(f"the {name} package is not installed") from None


def need_folder():
    if not FOLDER or not (Path(FOLDER) / "config.json").exists():
        raise unittest.SkipTest("there is no model folder")


def call(function, *arguments):
    if function(*arguments) != 0:
        raise AssertionError(LIBRARY.gantry_error_message().decode())


def encode(tokenizer, text):
    data = text.encode()
    tokens, count = ctypes.POINTER(ctypes.c_int32)(), ctypes.c_size_t()
    outputs = ctypes.byref(tokens), ctypes.byref(count)
    call(
        LIBRARY.gantry_tokenizer_encode,
        tokenizer,
        data,
        ctypes.c_size_t(len(data)),
        0,
        *outputs,
    )
    result = tokens[: count.value]
    ctypes.CDLL(None).free(tokens)
    return result


def random_texts():
    generator = random.Random(1)
    parts = [*"".join(TEXTS), *" ".join(TEXTS).split(), *[" "] * 40]
    return [
        "".join(generator.choices(parts, k=generator.randrange(60)))
        for _ in range(2000)
    ]


def generate(path, prompt, *options):
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        command = [BUILD / "gantry", "generate", path, "--json", "--logits", file.name]
        output = subprocess.check_output([*command, "--prompt", prompt, *options])
        return json.loads(output), need("numpy").load(file.name)


class Peers(unittest.TestCase):
    def test_block_decoders_equal_gguf(self):
        gguf, numpy = need("gguf"), need("numpy")
        generator = numpy.random.default_rng(1)
        LIBRARY.gantry_dtype_describe.restype = ctypes.POINTER(ctypes.c_char_p)
        names = {
            info[1].decode().upper(): dtype
            for dtype in [2, 3, *range(32, 64)]
            if (info := LIBRARY.gantry_dtype_describe(dtype))
        }
        self.assertLessEqual(
            {"F16", "BF16", "Q4_0", "Q8_0", "Q4_K", "Q6_K"}, set(names)
        )
        for name, dtype in names.items():
            kind = gguf.GGMLQuantizationType[name]
            data = generator.integers(
                0, 256, (4096, gguf.GGML_QUANT_SIZES[kind][1]), numpy.uint8
            )
            with numpy.errstate(all="ignore"):
                expected = gguf.dequantize(data, kind)
            actual = numpy.empty_like(expected)
            count = ctypes.c_size_t(actual.size)
            call(LIBRARY.gantry_dtype_decode, dtype, data.ctypes, count, actual.ctypes)
            finite = numpy.isfinite(expected)
            numpy.testing.assert_array_equal(actual[finite], expected[finite], name)
            numpy.testing.assert_array_equal(numpy.isfinite(actual), finite, name)

    def test_tokens_equal_tokenizers(self):
        need_folder()
        peer = need("tokenizers").Tokenizer.from_file(f"{FOLDER}/tokenizer.json")
        texts = TEXTS + random_texts() + ["ab" * 50000, " " * 100000 + "a"]
        expected = [encoding.ids for encoding in peer.encode_batch(texts)]
        for path in [FOLDER, *GGUF_FILES]:
            tokenizer = ctypes.c_void_p()
            call(LIBRARY.gantry_tokenizer_open, path.encode(), ctypes.byref(tokenizer))
            for text, tokens in zip(texts, expected):
                self.assertTrue(
                    encode(tokenizer, text) == tokens, f"{path}: {text[:200]!r}"
                )
            LIBRARY.gantry_tokenizer_release(tokenizer)

    def check_logits(self, path, peer, tolerance):
        torch, norm = need("torch"), need("numpy").linalg.norm
        for prompt, batch in [(PROMPT, "512"), (PROMPT, "1"), (LONG_PROMPT, "512")]:
            result, logits = generate(path, prompt, "-n", "0", "--batch", batch)
            with torch.no_grad():
                expected = peer(
                    torch.tensor([result["prompt_tokens"]]), logits_to_keep=1
                ).logits
            error = norm(logits - expected.numpy().ravel()) / norm(expected)
            count = len(result["prompt_tokens"])
            print(
                f"{path}: {count} tokens, batch {batch}: error {error:.2e}", flush=True
            )
            self.assertLess(error, tolerance)
            # Only a near tie may go the other way.
            self.assertLess(
                expected.max() - expected.ravel()[logits.argmax()], 5 * tolerance
            )

    def load_peer(self, folder, **options):
        loader = need("transformers").AutoModelForCausalLM
        return loader.from_pretrained(folder, dtype=need("torch").float32, **options)

    def test_folder_agrees_with_transformers(self):
        need_folder()
        peer = self.load_peer(FOLDER)
        self.check_logits(FOLDER, peer, DENSE_TOLERANCE)
        result, _ = generate(FOLDER, PROMPT, "-n", "8")
        prompt = need("torch").tensor([result["prompt_tokens"]])
        expected = peer.generate(prompt, max_new_tokens=8, do_sample=False)[
            0, prompt.shape[1] :
        ]
        self.assertEqual(result["tokens"], expected.tolist())
        tokenizer = need("tokenizers").Tokenizer.from_file(f"{FOLDER}/tokenizer.json")
        self.assertEqual(result["text"], tokenizer.decode(result["tokens"]))

    def test_gguf_files_agree_with_transformers(self):
        """The peer gets each file's own weights, so the error is not that of quantizing them."""
        if not GGUF_FILES:
            self.skipTest("no GGUF files were named")
        gguf, torch, peer = need("gguf"), need("torch"), self.load_peer(FOLDER)
        names = gguf.get_tensor_name_map(
            gguf.MODEL_ARCH.LLAMA, peer.config.num_hidden_layers
        )
        for path in GGUF_FILES:
            reader = gguf.GGUFReader(path)
            stored = {tensor.name: tensor for tensor in reader.tensors}
            for name, parameter in peer.named_parameters():
                tensor = stored[names.get_name(name, try_suffixes=[".weight"])]
                values = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
                if "q_proj" in name or "k_proj" in name:
                    # From adjacent pairs back to halves.
                    pairs = values.unflatten(0, (-1, peer.config.head_dim // 2, 2))
                    values = pairs.transpose(1, 2)
                parameter.data = values.reshape(parameter.shape)
            blocks = any(tensor.data.dtype == "uint8" for tensor in reader.tensors)
            self.check_logits(
                path, peer, BLOCK_TOLERANCE if blocks else DENSE_TOLERANCE
            )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    BUILD = Path(sys.argv[1]).resolve()
    FOLDER, *GGUF_FILES = sys.argv[2:] or [None]
    LIBRARY = ctypes.CDLL(str(BUILD / ".libs" / "libgantry-models.so"))
    LIBRARY.gantry_error_message.restype = ctypes.c_char_p
    unittest.main(argv=sys.argv[:1], verbosity=2)
