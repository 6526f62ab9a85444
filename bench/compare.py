#!/usr/bin/env python3
"""Print Gantry's speed on the CPU beside its peers' and the machine's limits.

Without a model it measures the runtime's overhead and single ops instead.
"""

import argparse
import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

MEGABYTE = 1e6


class Finished(NamedTuple):
    output: str
    seconds: float
    peak_bytes: int


class Figures(NamedTuple):
    prefill: float
    decode: float
    first_token_seconds: float = math.nan
    peak_bytes: float = math.nan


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
            sys.exit(
                f"{words[0]} failed:\n{errors.read().decode(errors='replace')[-2000:]}"
            )
    return Finished(output, seconds, usage.ru_maxrss * 1024)


def print_row(label: str, *cells: str) -> None:
    print(f"  {label:<28}" + "".join(f"{cell:>18}" for cell in cells), flush=True)


def print_rates(label: str, rounds: list[list[float]]) -> None:
    """Each round has Gantry's rate first. Ratios are taken within a round, since machines drift."""
    ours, *others = zip(*rounds, strict=True)
    cells = [f"{median(ours):.1f}"]
    for theirs in others:
        ratio = median(a / b for a, b in zip(ours, theirs, strict=True))
        cells.append(
            "" if math.isnan(ratio) else f"{median(theirs):.1f} ({ratio:.2f}x)"
        )
    print_row(label, *cells)


@dataclass
class Benchmark:
    build: Path
    peers: list[list[str]]
    prefill: int
    decode: int
    depth: int
    rounds: int

    def probe(self, *arguments: object) -> dict[str, float]:
        lines = run(self.build / "bench" / "probe", *arguments).output.splitlines()
        return {name: float(value) for name, value in map(str.split, lines)}

    def time_gantry(self, model: Path) -> Figures:
        gantry = self.build / "gantry"
        prompt = ",".join(str(token % 256) for token in range(self.prefill))
        first = run(gantry, "generate", model, "--tokens", prompt, "-n", 1)
        options = (
            f"--prefill {self.prefill} --decode {self.decode} --depth {self.depth}"
        )
        rates = json.loads(
            run(gantry, "bench", model, *options.split(), "-r", 1, "--json").output
        )
        prefill, decode = rates["prefill_tokens_per_s"], rates["decode_tokens_per_s"]
        return Figures(prefill, decode, first.seconds, first.peak_bytes)

    def time_peer(self, peer: list[str], model: Path, threads: int) -> Figures:
        command = [
            *peer,
            "-m",
            model,
            "-t",
            threads,
            "-o",
            "json",
            "-r",
            1,
            "-p",
            self.prefill,
        ]
        depth = ["-d", self.depth] if self.depth else []
        tests = json.loads(run(*command, "-n", self.decode, *depth).output)
        prefill = next(test["avg_ts"] for test in tests if test["n_prompt"])
        decode = next(test["avg_ts"] for test in tests if test["n_gen"])
        usage = subprocess.run(
            [*peer, "--help"], capture_output=True, text=True, check=False
        )
        cold = ["--no-warmup"] if "--no-warmup" in usage.stdout else ["--warmup", "0"]
        first = run(*command, "-n", 0, *cold)
        return Figures(prefill, decode, first.seconds, first.peak_bytes)

    def time_round(self, model: Path, facts: dict[str, float]) -> list[Figures]:
        """Gantry, each peer, and last the limit, which counts the weights alone."""
        ours = self.time_gantry(model)
        limits = self.probe("limits")
        quantized = facts["weight_bytes"] < 2 * facts["parameters"]
        peak = limits.get("int8_ops_per_s" if quantized else "f32_ops_per_s", math.nan)
        limit = Figures(
            peak / 2 / facts["layer_parameters"],
            limits["read_bytes_per_s"] / facts["weight_bytes"],
        )
        threads = int(limits["threads"])
        return [
            ours,
            *(self.time_peer(peer, model, threads) for peer in self.peers),
            limit,
        ]

    def compare_model(self, model: Path) -> None:
        facts = self.probe("model", model)
        megabytes = facts["weight_bytes"] / MEGABYTE
        print(f"\n{model}: {megabytes:.0f} MB of weights, depth {self.depth}")
        print_row(
            "", "Gantry", *(f"peer {i + 1}" for i in range(len(self.peers))), "limit"
        )
        rounds = [self.time_round(model, facts) for _ in range(self.rounds)]
        print_rates(
            f"prefill {self.prefill}, tokens/s",
            [[f.prefill for f in r] for r in rounds],
        )
        print_rates(
            f"decode {self.decode}, tokens/s", [[f.decode for f in r] for r in rounds]
        )
        programs = list(zip(*rounds, strict=True))[:-1]
        seconds = (median(f.first_token_seconds for f in runs) for runs in programs)
        print_row("first token, s", *(f"{value:.2f}" for value in seconds))
        peaks = (max(f.peak_bytes for f in runs) for runs in programs)
        print_row("peak memory, MB", *(f"{value / MEGABYTE:.0f}" for value in peaks))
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
            (
                "8 ops on 16M floats, ms",
                "eight_ops_s",
                1e-3,
                ours["eight_ops_bytes"] / read,
            ),
            ("matmul 1024, GFLOP/s", "matmul_ops_per_s", 1e9, flops),
            ("256 matmuls of 64, GFLOP/s", "batched_matmul_ops_per_s", 1e9, flops),
            ("sum down columns, GB/s", "sum_down_bytes_per_s", 1e9, read),
            ("sum across rows, GB/s", "sum_across_bytes_per_s", 1e9, read),
        ]:
            print_row(
                label,
                f"{ours[name] / unit:.1f}",
                f"{limit / unit:.1f}" if limit else "",
            )


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument(
        "--build", type=Path, default=Path("build"), help="default: build"
    )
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
    parser.add_argument(
        "--depth", type=int, default=0, help="tokens in the cache; default: 0"
    )
    parser.add_argument(
        "--rounds", type=positive, default=3, help="for the medians; default: 3"
    )
    args = parser.parse_args()
    benchmark = Benchmark(
        args.build.resolve(),
        args.peer,
        args.prefill,
        args.decode,
        args.depth,
        args.rounds,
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
