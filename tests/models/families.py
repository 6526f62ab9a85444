#!/usr/bin/env python3
"""Compare each architecture with transformers, on small seeded models.

Usage: families.py write FOLDER [LLAMA_CPP_SOURCE]
       families.py check FOLDER GANTRY [DEVICE]

`write` has transformers save the models and their logits, and llama.cpp's converter turn them into
GGUF. `check` needs only Python, and asserts that the whole plan is on the device (default: cpu).
"""

import array
import io
import json
import math
import os
import random
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

TOLERANCE = 3e-3  # relative L2 error; the cache is f16
VOCABULARY = 400
PROMPT = random.Random(1).choices(range(VOCABULARY), k=70)
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LATER_WINDOW = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
FAMILIES = {
    "llama2": ("llama", {"num_key_value_heads": 4}),
    "llama3": ("llama", {"rope_parameters": LLAMA3}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "mistral": ("mistral", {"sliding_window": 9}),
    "qwen2": ("qwen2", {}),
    "qwen2-window": ("qwen2", LATER_WINDOW),
    "qwen3": ("qwen3", {"head_dim": 64}),
}


def train_tokenizer():
    """The converter wants one."""
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(Path(__file__).read_text().splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=VOCABULARY,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    return model.getvalue()


def make_model(kind, options):
    import torch
    import transformers

    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(kind, **SIZES | options)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in model.named_parameters():
        # The usual start, with no biases and all norms at 1, would hide most mistakes.
        spread = 0.3 if parameter.ndim == 1 else parameter.shape[1] ** -0.5
        parameter.data.normal_(float("norm" in name), spread)
    return model


def logits_of(model):
    import torch

    with torch.no_grad():
        return model(torch.tensor([PROMPT])).logits[0, -1].tolist()


def convert(source, folder, target, *options):
    script = str(source / "convert_hf_to_gguf.py")
    sys.argv = [script, str(folder), "--outfile", str(target), "--outtype", "f32"]
    sys.argv += options
    runpy.run_path(script, run_name="__main__")


def write(root, source=None):
    root, expected, tokenizer = Path(root), {}, train_tokenizer()
    sys.path[:0] = [source] if source else []
    for family, (kind, options) in FAMILIES.items():
        for tied in False, True:
            name = family + "-tied" * tied
            settings = options | {"tie_word_embeddings": tied}
            model = make_model(kind, settings)
            model.save_pretrained(
                root / name, max_shard_size="1GB" if tied else "400KB"
            )
            (root / name / "tokenizer.model").write_bytes(tokenizer)
            expected[name] = logits_of(model)
            if source:
                split = [] if tied else ["--split-max-tensors", "10"]
                convert(Path(source), root / name, root / f"{name}.gguf", *split)
                ending = ".gguf" if tied else "-00001-of-*.gguf"
                # The converter does not record a sliding window.
                whole = make_model(kind, settings | {"sliding_window": None})
                expected[next(root.glob(name + ending)).name] = logits_of(whole)
    (root / "expected.json").write_text(json.dumps(expected))


def run(gantry, device, *arguments):
    backends = device if device == "cpu" else f"{device},-cpu"
    environment = os.environ | {"GANTRY_BACKENDS": backends}
    command = [gantry, *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(command, env=environment))


def error_of(gantry, device, path, batch, expected):
    tokens = ",".join(map(str, PROMPT))
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        options = ["-n", 0, "--batch", batch, "--logits", file.name]
        run(gantry, device, "generate", path, "--tokens", tokens, *options)
        actual = array.array("f", Path(file.name).read_bytes()[-4 * VOCABULARY :])
    return math.dist(actual, expected) / math.hypot(*expected)


def check(root, gantry, device="cpu"):
    failures = 0
    for name, expected in json.loads(Path(root, "expected.json").read_text()).items():
        path = Path(root, name)
        splits = run(gantry, device, "plan", path)["splits"]
        placed = all(split["device"].startswith(device) for split in splits)
        errors = [error_of(gantry, device, path, n, expected) for n in (512, 1)]
        passed = placed and all(error < TOLERANCE for error in errors)
        failures += not passed
        print(
            f"{'passed' if passed else 'FAILED'}  {name}: on {splits[0]['device']},"
            f" prefill {errors[0]:.1e}, decode {errors[1]:.1e}",
            flush=True,
        )
    return failures > 0


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("write", "check"):
        sys.exit(__doc__)
    sys.exit({"write": write, "check": check}[sys.argv[1]](*sys.argv[2:]))
