#!/usr/bin/env python3
"""Print Gantry's speed on the CPU beside its peers' and the machine's limits.

Without a model it measures the runtime's overhead and single ops instead.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

MEGABYTE = 1e6


class Finished(NamedTuple):
    output: str
    seconds: float
    peak_bytes: int


class Figures(NamedTuple):
    prefill: float
    decode: float
    first_token_seconds: float
    peak_bytes: int


def run(*command: object) -> Finished:
    words = [str(word) for word in command]
    environment = {**os.environ, "GANTRY_BACKENDS": "cpu"}
    with tempfile.TemporaryFile() as errors:
        start = time.monotonic()
        with subprocess.Popen(
            words, stdout=subprocess.PIPE, stderr=errors, text=True, env=environment
        ) as child:
            output = child.stdout.read() if child.stdout else ""
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.monotonic() - start
        if child.returncode != 0:
            errors.seek(0)
            sys.exit(f"{words[0]} failed:\n{errors.read().decode(errors='replace')[-2000:]}")
    return Finished(output, seconds, usage.ru_maxrss * 1024)


def print_row(label: str, *cells: str) -> None:
    print(f"  {label:<28}" + "".join(f"{cell:>18}" for cell in cells), flush=True)


@dataclass
class Benchmark:
    build: Path
    peers: list[list[str]]
    prefill: int
    decode: int
    depth: int
    repetitions: int

    def probe(self, *arguments: object) -> dict[str, float]:
        lines = run(self.build / "bench" / "probe", *arguments).output.splitlines()
        return {name: float(value) for name, value in map(str.split, lines)}

    def time_gantry(self, model: Path) -> tuple[Figures, int]:
        """Also returns the bytes of the weights."""
        gantry = self.build / "gantry"
        options = f"--prefill {self.prefill} --decode {self.decode} --depth {self.depth}"
        options += f" --repetitions {self.repetitions} --json"
        rates = json.loads(run(gantry, "bench", model, *options.split()).output)
        prompt = ",".join(str(token % 256) for token in range(self.prefill))
        first = run(gantry, "generate", model, "--tokens", prompt, "-n", 1)
        prefill, decode = rates["prefill_tokens_per_s"], rates["decode_tokens_per_s"]
        return Figures(prefill, decode, first.seconds, first.peak_bytes), rates["weight_bytes"]

    def time_peer(self, peer: list[str], model: Path, threads: int) -> Figures:
        command = [*peer, "-m", model, "-t", threads, "-o", "json", "-p", self.prefill]
        depth = ["-d", self.depth] if self.depth else []
        tests = json.loads(run(*command, "-n", self.decode, "-r", self.repetitions, *depth).output)
        # An option with several values gives several tests; the peer is credited with its best.
        prefill = max(test["avg_ts"] for test in tests if test["n_prompt"])
        decode = max(test["avg_ts"] for test in tests if test["n_gen"])
        usage = subprocess.run([peer[0], "--help"], capture_output=True, text=True, check=False)
        cold = ["--no-warmup"] if "--no-warmup" in usage.stdout else ["--warmup", "0"]
        first = run(*command, "-n", 0, "-r", 1, *cold)
        return Figures(prefill, decode, first.seconds, first.peak_bytes)

    def compare_model(self, model: Path) -> None:
        limits = self.probe("limits")
        ours, weight_bytes = self.time_gantry(model)
        threads = int(limits["threads"])
        everyone = [ours, *(self.time_peer(peer, model, threads) for peer in self.peers)]
        facts = self.probe("allocations", model)
        quantized = weight_bytes < 2 * facts["parameters"]
        peak = limits.get("int8_ops_per_s" if quantized else "f32_ops_per_s")
        prefill_limit = f"{peak / 2 / facts['layer_parameters']:.1f}" if peak else "unknown"
        decode_limit = f"{limits['read_bytes_per_s'] / weight_bytes:.1f}"

        print(f"\n{model}: {weight_bytes / MEGABYTE:.0f} MB of weights, depth {self.depth}")
        print_row("", "Gantry", *(f"peer {i + 1}" for i in range(len(self.peers))), "limit")
        prefills = (with_ratio(one.prefill, ours.prefill, one is ours) for one in everyone)
        decodes = (with_ratio(one.decode, ours.decode, one is ours) for one in everyone)
        print_row(f"prefill {self.prefill}, tokens/s", *prefills, prefill_limit)
        print_row(f"decode {self.decode}, tokens/s", *decodes, decode_limit)
        print_row("first token, s", *(f"{one.first_token_seconds:.2f}" for one in everyone))
        print_row("peak memory, MB", *(f"{one.peak_bytes / MEGABYTE:.0f}" for one in everyone))
        print_row("allocations while decoding", f"{facts['allocations']:.0f}")

    def measure_runtime(self) -> None:
        limits = self.probe("limits")
        ours = self.probe("graphs")
        read = limits["read_bytes_per_s"]
        flops = limits.get("f32_ops_per_s")
        print_row("", "Gantry", "limit")
        for label, name, unit, limit in [
            ("tiny ops, fused, ns each", "tiny_fused_s", 1e-9, None),
            ("tiny ops, apart, ns each", "tiny_apart_s", 1e-9, None),
            ("plan 1,000 nodes, ms", "plan_1000_s", 1e-3, None),
            ("plan 10,000 nodes, ms", "plan_10000_s", 1e-3, None),
            ("plan 100,000 nodes, ms", "plan_100000_s", 1e-3, None),
            ("8 ops on 16M floats, ms", "eight_ops_s", 1e-3, ours["eight_ops_bytes"] / read),
            ("matmul 1024, GFLOP/s", "matmul_ops_per_s", 1e9, flops),
            ("256 matmuls of 64, GFLOP/s", "batched_matmul_ops_per_s", 1e9, flops),
            ("sum down columns, GB/s", "sum_down_bytes_per_s", 1e9, read),
            ("sum across rows, GB/s", "sum_across_bytes_per_s", 1e9, read),
        ]:
            print_row(label, f"{ours[name] / unit:.1f}", f"{limit / unit:.1f}" if limit else "")


def with_ratio(rate: float, ours: float, is_ours: bool) -> str:
    return f"{rate:.1f}" if is_ours else f"{rate:.1f} ({ours / rate:.2f}x)"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument("--build", type=Path, default=Path("build"), help="default: build")
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        type=shlex.split,
        metavar="COMMAND",
        help="a llama-bench binary, perhaps with options; may be repeated",
    )
    parser.add_argument("--prefill", type=positive, default=512, help="default: 512")
    parser.add_argument("--decode", type=positive, default=32, help="default: 32")
    parser.add_argument("--depth", type=int, default=0, help="tokens in the cache; default: 0")
    parser.add_argument("--repetitions", type=positive, default=3, help="default: 3")
    args = parser.parse_args()
    benchmark = Benchmark(
        args.build.resolve(), args.peer, args.prefill, args.decode, args.depth, args.repetitions
    )
    for number, peer in enumerate(benchmark.peers, 1):
        print(f"peer {number}: {shlex.join(peer)}")
    try:
        for model in args.models:
            benchmark.compare_model(model)
        if not args.models:
            benchmark.measure_runtime()
    except OSError as error:
        sys.exit(f"compare.py: {error}")


if __name__ == "__main__":
    main()
