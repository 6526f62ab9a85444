#!/usr/bin/env python3
"""Builds and runs each C sample of the manual, and follows each of its links.

It uses the Gantry that PATH and $PKG_CONFIG find, and needs numpy.
"""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy

SOURCE = Path(__file__).resolve().parents[2]
PAGES = [SOURCE / "README.md", *sorted((SOURCE / "docs").glob("*.md"))]
BUILD = (
    'cc -Wall -Wextra -Werror -Wno-unused-variable -DSAMPLE=\\"$PWD/sample.c\\" "$FRAME"'
    " $(${PKG_CONFIG:-pkg-config} --cflags --libs gantry-models) && ./a.out"
)


def field(number, *parts):
    """Of a Protocol Buffers message, under 128 bytes long."""
    data = b"".join(parts)
    return bytes([number << 3 | 2, len(data)]) + data


def relu_model():
    floats = field(2, field(1, b"\x08\x01", field(2, field(1, b"\x08\x02"))))
    graph = field(1, field(1, b"pixels"), field(2, b"y"), field(4, b"Relu"))
    graph += field(11, field(1, b"pixels"), floats) + field(12, field(1, b"y"), floats)
    return b"\x08\x08" + field(8, b"\x10\x11") + field(7, graph)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


class Manual(unittest.TestCase):
    def test_samples_run(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        numpy.save(folder / "data.npy", numpy.arange(5.0))
        (folder / "model.onnx").write_bytes(relu_model())
        make_model = ["gantry", "random-model", "model.gguf", "--shape", "tiny"]
        subprocess.run(make_model, cwd=folder, check=True)
        environment = {**os.environ, "FRAME": str(SOURCE / "tests/kit/sample_frame.c")}
        samples = [
            (page.name, text)
            for page in PAGES
            for text in re.findall(r"```c\n(.*?)```", page.read_text(), re.DOTALL)
        ]
        self.assertTrue(samples)
        for name, text in samples:
            with self.subTest(page=name):
                (folder / "sample.c").write_text(text)
                done = subprocess.run(
                    BUILD,
                    shell=True,
                    cwd=folder,
                    env=environment,
                    capture_output=True,
                    check=False,
                )
                self.assertEqual((done.returncode, done.stderr.decode()), (0, ""))
                prints = re.search(r"\bprintf|stdout", text)
                self.assertEqual(bool(done.stdout), bool(prints))

    def test_links_lead_somewhere(self):
        for page in PAGES:
            for path, anchor in re.findall(
                r"\]\(([^:#)]*)#?([^:)]*)\)", page.read_text()
            ):
                with self.subTest(page=page.name, link=f"{path}#{anchor}"):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    self.assertTrue(not anchor or anchor in anchors(target))


if __name__ == "__main__":
    unittest.main()
