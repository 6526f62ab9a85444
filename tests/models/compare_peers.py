#!/usr/bin/env python3
"""Compare Gantry with the gguf, tokenizers and transformers packages.

Usage: compare_peers.py BUILD_FOLDER [MODEL_FOLDER [GGUF_FILE...]]

MODEL_FOLDER is a Hugging Face Llama, such as the one that scripts/demo downloads, and the GGUF
files are conversions of it. A comparison that lacks its package or its model is skipped.
"""

import ctypes
import importlib
import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from binding import Library, Tokenizer, sample_texts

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


def generate(path, prompt, *options):
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        command = [BUILD / "gantry", "generate", path, "--json", "--logits", file.name]
        output = subprocess.check_output([*command, "--prompt", prompt, *options])
        return json.loads(output), need("numpy").load(file.name)


class Peers(unittest.TestCase):
    def test_block_decoders_equal_gguf(self):
        gguf, numpy = need("gguf"), need("numpy")
        generator = numpy.random.default_rng(1)
        LIBRARY.c.gantry_dtype_describe.restype = ctypes.POINTER(ctypes.c_char_p)
        names = {
            info[1].decode().upper(): dtype
            for dtype in [2, 3, *range(32, 64)]
            if (info := LIBRARY.c.gantry_dtype_describe(dtype))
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
            LIBRARY.call(
                "gantry_dtype_decode", dtype, data.ctypes, count, actual.ctypes
            )
            finite = numpy.isfinite(expected)
            numpy.testing.assert_array_equal(actual[finite], expected[finite], name)
            numpy.testing.assert_array_equal(numpy.isfinite(actual), finite, name)

    def test_tokens_equal_tokenizers(self):
        need_folder()
        peer = need("tokenizers").Tokenizer.from_file(f"{FOLDER}/tokenizer.json")
        texts = sample_texts()
        expected = [encoding.ids for encoding in peer.encode_batch(texts)]
        for path in [FOLDER, *GGUF_FILES]:
            tokenizer = Tokenizer(LIBRARY, path)
            for text, tokens in zip(texts, expected):
                self.assertTrue(
                    tokenizer.encode(text) == tokens, f"{path}: {text[:200]!r}"
                )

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
    LIBRARY = Library(BUILD)
    unittest.main(argv=sys.argv[:1], verbosity=2)
