#!/usr/bin/env python3
"""Time tokenizing 1 MB of ordinary and of hostile text, beside the usual package.

Usage: compare_tokens.py BUILD_FOLDER TEXT_FILE TOKENIZER...

The peer is tokenizers for a .json file, sentencepiece for a .model file, and none for GGUF.
Each figure is CPU time in milliseconds, the least of two rounds. A round opens the tokenizer anew,
since a peer may remember a text.
"""

import ctypes
import importlib
import random
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from pathlib import Path

SIZE = 1_000_000
Encoder = Callable[[str], object]


def make_texts(path: str) -> dict[str, str]:
    generator = random.Random(1)
    ideographs = [chr(letter) for letter in range(0x4E00, 0x5E00)] + ["，"] * 200
    return {
        "file": Path(path).read_bytes()[:SIZE].decode(errors="ignore"),
        "ideographs": "".join(generator.choices(ideographs, k=SIZE // 3)),
        "one word": "".join(generator.choices("etaoinshrdlu", k=SIZE)),
        "one letter": "a" * SIZE,
        "spaces": " " * SIZE,
        "marks": "\u0301\u0323" * (SIZE // 4),
    }


def measure(opener: Callable[[], Encoder], texts: Iterable[str]) -> list[float]:
    moments = [time.process_time()]
    encode = opener()
    moments.append(time.process_time())
    for text in texts:
        encode(text)
        moments.append(time.process_time())
    return [(end - start) * 1000 for start, end in pairwise(moments)]


def open_ours(library: ctypes.CDLL, path: str) -> Encoder:
    handle, free = ctypes.c_void_p(), ctypes.CDLL(None).free
    if library.gantry_tokenizer_open(path.encode(), ctypes.byref(handle)) != 0:
        sys.exit(library.gantry_error_message().decode())

    def encode(text: str) -> None:
        data, tokens, count = text.encode(), ctypes.c_void_p(), ctypes.c_size_t()
        inputs = handle, data, ctypes.c_size_t(len(data)), 0
        outputs = ctypes.byref(tokens), ctypes.byref(count)
        if library.gantry_tokenizer_encode(*inputs, *outputs) != 0:
            sys.exit(library.gantry_error_message().decode())
        free(tokens)

    return encode


def open_peer(path: str) -> Encoder:
    if path.endswith(".json"):
        peer = importlib.import_module("tokenizers").Tokenizer.from_file(path)
        peer = peer.compile() if hasattr(peer, "compile") else peer  # from version 1
    else:
        peer = importlib.import_module("sentencepiece").SentencePieceProcessor(path)
    return lambda text: peer.encode(text)


def main(build: str, text_file: str, *paths: str) -> None:
    library = ctypes.CDLL(str(Path(build, ".libs", "libgantry-models.so").resolve()))
    library.gantry_error_message.restype = ctypes.c_char_p
    texts = make_texts(text_file)
    print(" " * 32, *(f"{name:>10}" for name in ["open", *texts]))
    for path in paths:
        openers = {"gantry": partial(open_ours, library), "peer": partial(open_peer)}
        for name in ["gantry"] if path.endswith(".gguf") else openers:
            opener = partial(openers[name], path)
            rounds = [measure(opener, texts.values()) for _ in range(2)]
            figures = [f"{min(times):10.1f}" for times in zip(*rounds)]
            print(f"{Path(path).name[-25:]:25} {name:6}", *figures, flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
