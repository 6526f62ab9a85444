#!/usr/bin/env python3
"""Check and time four architectures on one device, beside PyTorch.

Each gets seeded weights, is exported to ONNX, must run with nothing left on the CPU, and must agree
with PyTorch. Both sides compute in f32, from inputs on the host to outputs on the host. Needs torch,
torchvision, transformers and onnx, but no network.
"""

import argparse
import importlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

numpy = importlib.import_module("numpy")
torch = importlib.import_module("torch")
torchvision = importlib.import_module("torchvision")
transformers = importlib.import_module("transformers")

TOLERANCE = 1e-4
MINILM = {
    "hidden_size": 384,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
    "intermediate_size": 1536,
}
MODELS: dict[str, Callable[[], Any]] = {
    "minilm": lambda: transformers.BertModel(transformers.BertConfig(**MINILM), False),
    "resnet18": torchvision.models.resnet18,
    "resnet50": torchvision.models.resnet50,
    "vit": lambda: transformers.ViTForImageClassification(
        transformers.ViTConfig(num_labels=1000)
    ),
}


def make_model(name: str, batch: int) -> tuple[Any, Any]:
    """A module from one tensor to one tensor, and an input."""
    torch.manual_seed(1)
    inner = MODELS[name]()
    inner.register_forward_hook(
        lambda _, __, out: out if torch.is_tensor(out) else out[0]
    )
    if name == "minilm":
        example = torch.randint(20000, (batch, 128))
    else:
        example = torch.randn(batch, 3, 224, 224)
    return torch.nn.Sequential(inner).eval(), example


def median_seconds(work: Callable[[], object]) -> float:
    times: list[float] = []
    end = time.perf_counter() + 2
    while len(times) < 4 or time.perf_counter() < end:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times[len(times) // 2 :])


def time_torch(model: Any, example: Any, device: str) -> tuple[float, float]:
    """Eager, and under a CUDA graph."""
    model.to(device)
    if device != "cuda":
        return median_seconds(lambda: model(example)), math.nan
    pinned, staged = example.pin_memory(), example.cuda()
    result = model(staged).cpu().pin_memory()

    def step() -> None:
        result.copy_(model(staged.copy_(pinned, non_blocking=True)), non_blocking=True)

    def timed(work: Callable[[], object]) -> float:
        return median_seconds(lambda: (work(), torch.cuda.synchronize()))

    eager = timed(step)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return eager, timed(graph.replay)


def compare(name: str, batch: int, folder: Path, given: argparse.Namespace) -> bool:
    def gantry(command: str, *options: object) -> Any:
        words = [given.gantry, command, folder / "model.onnx", "--json", *options]
        words += ["--input", folder / "x.npy"]
        only = (
            given.device if given.device.startswith("cpu") else f"{given.device},-cpu"
        )
        environment = {**os.environ, "GANTRY_BACKENDS": only}
        return json.loads(
            subprocess.check_output(list(map(str, words)), env=environment)
        )

    model, example = make_model(name, batch)
    numpy.save(folder / "x.npy", example.numpy())
    torch.onnx.export(
        model, (example,), folder / "model.onnx", opset_version=17, dynamo=False
    )
    expected = model(example).numpy()
    actual = numpy.load(
        gantry("run", "--output-dir", folder / "out")["outputs"][0]["path"]
    )
    error = float(abs(actual - expected).max() / abs(expected).max())
    devices = {split["device"] for split in gantry("plan")["splits"]}
    ours = gantry("bench")["seconds"]
    eager, graphed = time_torch(
        model, example, "cuda" if torch.cuda.is_available() else "cpu"
    )
    print(
        f"{name:9} batch {batch:2} on {', '.join(devices)}: error {error:.1e}, {ours * 1e3:.3f} ms;"
        f" eager {eager * 1e3:.3f} ms ({eager / ours:.2f}x),"
        f" CUDA graph {graphed * 1e3:.3f} ms ({graphed / ours:.2f}x)",
        flush=True,
    )
    return error <= TOLERANCE and devices == {given.device}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gantry", default="gantry", help="the command")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--model", choices=MODELS, action="append", help="default: all")
    parser.add_argument("--batch", type=int, action="append", help="default: 1")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    # By default, PyTorch's convolutions round their operands to 10 bits.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        results = [
            compare(name, batch, Path(folder), given)
            for name in given.model or MODELS
            for batch in given.batch or (1,)
        ]
    if not all(results):
        sys.exit("A model disagrees with PyTorch, or left the device.")


if __name__ == "__main__":
    main()
