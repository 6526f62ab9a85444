"""libgantry-models through ctypes, for the comparisons with Python packages."""

import ctypes
import random
from pathlib import Path

TEXTS = [
    "Hello, world! It's what they've said; I'LL go. camelCase HTMLParser a/b.//\n/c",
    "naïve café, São Paulo, Ångström, e\u0301, Привет, مرحبا, नमस्ते",
    "q\u0301\u0323 \u212b \u1100\u1161\u11a8 \u11a7 \u0958 \uf900 \u0344 \u0338 ǅ",
    "日本語のテキストと中文，한국어。か\u3099",
    "😀 👩‍👩‍👧‍👦 🇫🇷👍🏽!",
    "1234567 3.14159 1,000 x2 ٣٤٥ ½ Ⅷ ２０",
    "a  b   c    d \t\n\n  \r\n e\u00a0\u00a0f\u3000g \u180e h ▁ i▁j  ",
    "<|im_start|>user\nHi<|im_end|>\n<|im_sta <|endoftext|> <s> </s> <|eot_id|> <0x0A>",
    "\x00\x04\x1c\x7f\x85 \U000f0000",
    "",
]


def sample_texts():
    generator = random.Random(1)
    parts = [*"".join(TEXTS), *" ".join(TEXTS).split(), *[" "] * 60]
    mixed = [generator.choices(parts, k=generator.randrange(60)) for _ in range(2000)]
    return [*TEXTS, *map("".join, mixed), "ab" * 20000, " " * 20000 + "a"]


class Library:
    def __init__(self, build):
        self.c = ctypes.CDLL(str(Path(build, ".libs", "libgantry-models.so").resolve()))
        self.c.gantry_error_message.restype = ctypes.c_char_p

    def call(self, name, *arguments):
        if getattr(self.c, name)(*arguments) != 0:
            raise AssertionError(self.c.gantry_error_message().decode())


class Tokenizer:
    def __init__(self, library, path):
        self.library, self.handle = library, ctypes.c_void_p()
        library.call(
            "gantry_tokenizer_open", bytes(Path(path)), ctypes.byref(self.handle)
        )

    def __del__(self):
        self.library.c.gantry_tokenizer_release(self.handle)

    def encode(self, text, bare=False, literal=False):
        data = text.encode()
        tokens, count = ctypes.POINTER(ctypes.c_int32)(), ctypes.c_size_t()
        inputs = self.handle, data, ctypes.c_size_t(len(data)), bare + 2 * literal
        outputs = ctypes.byref(tokens), ctypes.byref(count)
        self.library.call("gantry_tokenizer_encode", *inputs, *outputs)
        result = tokens[: count.value]
        ctypes.CDLL(None).free(tokens)
        return result

    def decode(self, tokens):
        """Fails if a step of the stream is not whole characters."""
        decoder, text, size = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t()
        outputs, parts = (ctypes.byref(text), ctypes.byref(size)), []
        self.library.call("gantry_decoder_create", self.handle, ctypes.byref(decoder))
        for token in [*tokens, -1]:
            self.library.call("gantry_decoder_add", decoder, token, *outputs)
            parts.append(ctypes.string_at(text, size.value).decode())
        self.library.c.gantry_decoder_release(decoder)
        return "".join(parts)
