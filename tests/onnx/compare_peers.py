#!/usr/bin/env python3
"""Compares `gantry run` with ONNX Runtime on real models, such as those of export_models.py.

Needs numpy and onnxruntime. GANTRY_BACKENDS chooses the devices.
Usage: compare_peers.py GANTRY MODEL...
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

TOLERANCE = 1e-4


def make_inputs(session, batch, length, random):
    """Noise for images. For text, tokens with padding at the end of all rows but the first."""
    inputs = {}
    for about in session.get_inputs():
        shape = [
            extent if isinstance(extent, int) else length if axis else batch
            for axis, extent in enumerate(about.shape)
        ]
        if about.type == "tensor(float)":
            inputs[about.name] = random.standard_normal(shape, np.float32)
        elif "mask" in about.name:
            lengths = np.linspace(length, 1 + length // 4, batch)
            inputs[about.name] = (np.arange(length) < lengths[:, None]).astype(np.int64)
        else:
            inputs[about.name] = random.integers(
                0, 2 if "type" in about.name else 20000, shape
            )
    return inputs


def run_gantry(gantry, model, inputs):
    with tempfile.TemporaryDirectory() as folder:
        command = [gantry, "run", model, "--json", "--output-dir", f"{folder}/out"]
        for index, (name, array) in enumerate(inputs.items()):
            np.save(f"{folder}/{index}.npy", array)
            command += ["--input", f"{name}={folder}/{index}.npy"]
        result = json.loads(
            subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        )
        return [np.load(output["path"]) for output in result["outputs"]]


def worst_error(actual, expected):
    """The largest difference, relative to the largest value."""
    assert [(a.dtype, a.shape) for a in actual] == [
        (e.dtype, e.shape) for e in expected
    ]
    return np.max(
        [np.abs(a - e).max() / np.abs(e).max() for a, e in zip(actual, expected)]
    )


def main():
    gantry, *models = sys.argv[1:]
    random = np.random.default_rng(1)
    agree = bool(models)
    for model in models:
        session = onnxruntime.InferenceSession(
            model, providers=["CPUExecutionProvider"]
        )
        for batch, length in (1, 128), (3, 37):
            inputs = make_inputs(session, batch, length, random)
            error = worst_error(
                run_gantry(gantry, model, inputs), session.run(None, inputs)
            )
            print(f"{Path(model).stem:12} batch {batch}: relative error {error:.1e}")
            agree &= bool(error <= TOLERANCE)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
