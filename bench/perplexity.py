#!/usr/bin/env python3
"""Print the perplexity of GGUF files on a text, beside llama-perplexity's, and what they generate.

As in that program, the text is cut into chunks, and the second half of each is scored. The exit
status is 1 if the two differ by more than 1%.
"""

import argparse
import ctypes
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy

CHUNK = 512
TOLERANCE = 0.01
ENCODE_LITERAL = 2
PROMPT = "The capital of France is"


class SessionOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("context", ctypes.c_int64),
        ("batch", ctypes.c_int64),
        ("devices", ctypes.c_char_p),
        ("all_logits", ctypes.c_bool),
    )


class ModelInfo(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("architecture", ctypes.c_char_p),
        ("layers", ctypes.c_int64),
        ("vocabulary", ctypes.c_int64),
    )


class Library:
    def __init__(self, build: Path) -> None:
        self.c = ctypes.CDLL(str(build / ".libs" / "libgantry-models.so"))
        self.c.gantry_error_message.restype = ctypes.c_char_p
        self.c.gantry_model_describe.restype = ctypes.POINTER(ModelInfo)
        self.runtime = self.create("runtime_create", None)

    def call(self, name: str, *arguments: object) -> None:
        if self.c[f"gantry_{name}"](*arguments) != 0:
            sys.exit(self.c.gantry_error_message().decode())

    def create(self, name: str, *arguments: object) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self.call(name, *arguments, ctypes.byref(handle))
        return handle

    def encode(self, path: Path, text: bytes) -> list[int]:
        tokenizer = self.create("tokenizer_open", bytes(path))
        tokens, count = ctypes.POINTER(ctypes.c_int32)(), ctypes.c_size_t()
        inputs = tokenizer, text, ctypes.c_size_t(len(text)), ENCODE_LITERAL
        self.call("tokenizer_encode", *inputs, *map(ctypes.byref, (tokens, count)))
        result = list(tokens[: count.value])
        ctypes.CDLL(None).free(tokens)
        self.c.gantry_tokenizer_release(tokenizer)
        return result

    def perplexity(self, path: Path, text: bytes, chunks: int) -> float:
        tokens = self.encode(path, text)
        first_tokens = self.encode(path, b"")
        if len(tokens) < chunks * CHUNK:
            sys.exit(f"the text has {len(tokens)} tokens, not {chunks * CHUNK}")
        model = self.create("model_open", bytes(path))
        vocabulary = self.c.gantry_model_describe(model).contents.vocabulary
        options = SessionOptions(ctypes.sizeof(SessionOptions), CHUNK, 0, None, True)
        session = self.create(
            "session_create", self.runtime, model, ctypes.byref(options)
        )
        logits = ctypes.POINTER(ctypes.c_float)()
        losses = []
        for start in range(0, chunks * CHUNK, CHUNK):
            chunk = first_tokens + tokens[start + len(first_tokens) : start + CHUNK]
            given = (ctypes.c_int32 * CHUNK)(*chunk), ctypes.c_size_t(CHUNK)
            self.call("session_truncate", session, ctypes.c_int64(0))
            self.call("session_append", session, *given, ctypes.byref(logits))
            rows = numpy.ctypeslib.as_array(logits, (CHUNK, vocabulary))
            for at in range(CHUNK // 2, CHUNK - 1):
                row = rows[at] - rows[at].max()
                losses.append(numpy.log(numpy.exp(row).sum()) - row[chunk[at + 1]])
        self.c.gantry_session_release(session)
        self.c.gantry_model_release(model)
        return float(numpy.exp(numpy.mean(losses, dtype=float)))


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, errors="replace", check=False)
    if result.returncode != 0:
        sys.exit(f"{words[0]} failed:\n{result.stderr[-2000:]}")
    return result


def peer_perplexity(args: argparse.Namespace, path: Path) -> float:
    options = ["-c", CHUNK, "-b", CHUNK, "--chunks", args.chunks, "--no-warmup"]
    result = run(args.peer, "-m", path, "-f", args.text, "--no-escape", *options)
    found = re.search(r"PPL = ([0-9.]+)", result.stdout + result.stderr)
    if not found:
        sys.exit(f"{args.peer} printed no perplexity:\n{result.stderr[-2000:]}")
    return float(found[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="a llama-perplexity binary")
    parser.add_argument("text", type=Path)
    parser.add_argument("models", nargs="+", type=Path, metavar="model")
    parser.add_argument("--build", type=Path, default="build", help="default: build")
    parser.add_argument("--chunks", type=int, default=4, help="default: 4")
    args = parser.parse_args()
    library = Library(args.build.resolve())
    worst = 0.0
    for path in args.models:
        ours = library.perplexity(path, args.text.read_bytes(), args.chunks)
        theirs = peer_perplexity(args, path)
        options = ["--prompt", PROMPT, "-n", 8, "--json"]
        output = run(args.build / "gantry", "generate", path, *options).stdout
        excess = ours / theirs - 1
        worst = float(numpy.maximum(worst, abs(excess)))
        figures = f"{ours:8.3f} {theirs:8.3f} {excess:+7.2%}"
        print(f"{path.name:24}{figures}  {json.loads(output)['text']!r}", flush=True)
    sys.exit(0 if worst <= TOLERANCE else 1)


if __name__ == "__main__":
    main()
