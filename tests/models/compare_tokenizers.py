#!/usr/bin/env python3
"""Compare tokens and decoded text with those of tokenizers or sentencepiece.

Usage: compare_tokenizers.py BUILD_FOLDER FILE [OTHER...]

The peer reads FILE, a tokenizer.json or a SentencePiece model. Gantry reads that and each OTHER
form of the same tokenizer: a GGUF file, a folder or one of those two kinds.
"""

import sys

from binding import Library, Tokenizer, sample_texts


def ask_tokenizers(path, texts):
    import tokenizers

    peer = tokenizers.Tokenizer.from_file(path)
    tokens = [peer.encode(text).ids for text in texts]
    return tokens, [peer.decode(some) for some in tokens]


def ask_sentencepiece(path, texts):
    import sentencepiece

    peer = sentencepiece.SentencePieceProcessor(model_file=path, add_bos=True)
    tokens = [peer.encode(text) for text in texts]
    return tokens, [peer.decode(some) for some in tokens]


def main(build, first, *others):
    library, texts, failures = Library(build), sample_texts(), 0
    # sentencepiece never finds a special token in a text.
    literal = not first.endswith(".json")
    expected = (ask_sentencepiece if literal else ask_tokenizers)(first, texts)
    for path in first, *others:
        ours = Tokenizer(library, path)
        wrong = [
            text
            for index, (text, tokens, decoded) in enumerate(zip(texts, *expected))
            if ours.encode(text, literal=literal) != tokens
            or (index < 300 and ours.decode(tokens) != decoded)
        ]
        print(f"{path}: {len(wrong)} of {len(texts)} texts differ", flush=True)
        for text in sorted(wrong, key=len)[:3]:
            print(f"  {text[:200]!r}")
        failures += len(wrong)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
