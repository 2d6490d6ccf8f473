"""int8 networks on a host: CPU time against LiteRT's in the same run, and instructions on an emulated AArch64.

EDGE_ML_DATA=path/to/data python -m benchmarks.host

The second table needs aarch64-linux-gnu-gcc and qemu-aarch64.
"""

import logging
import os
import re
import subprocess
import tempfile
import time
import timeit
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import edge_ml
from edge_ml.engines.fastest import FastestEngine
from edge_ml.engines.native import library_flags
from edge_ml.engines.processor import usable_sets
from firmware_export.codegen.source import batch_source
from firmware_export.kernels.hosts import HOST_TARGETS
from firmware_export.kernels.instruction_sets import NEON, NEON_DOT

MOST_RATIO = 1.5
NETWORKS = "keywords", "resnet8", "visual_wake"
MOST_INSTRUCTIONS = {
    "keywords": {NEON: 1_150_000, NEON_DOT: 600_000},
    "resnet8": {NEON: 4_200_000, NEON_DOT: 1_950_000},
}
CALLS, ROUNDS = 200, 15
CPUS = {NEON: "cortex-a72", NEON_DOT: "cortex-a76"}
MAIN = """
#include <unistd.h>
int8_t window[%d];
int32_t result[%d];
work_t work;
void before(void) __attribute__((noipa)), after(void) __attribute__((noipa));
void before(void) {}
void after(void) {}
int main(void) {
    if (read(0, window, sizeof window) != sizeof window) return 1;
    before();
    run_batch(window, result, 1, &work);
    after();
    return write(1, result, sizeof result) != sizeof result;
}
"""


def least_microseconds(*calls):
    """The calls take turns, so that a busy machine slows all alike."""
    timers = [timeit.Timer(call, timer=time.process_time) for call in calls]
    return np.min([[timer.timeit(CALLS) for timer in timers] for _ in range(ROUNDS)], axis=0) * 1e6 / CALLS


def against_litert(path):
    """Returns the microseconds of `scores` and of LiteRT, and the seconds until `scores` had its engine."""
    model, interpreter = edge_ml.from_tflite(path), Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    window = np.random.default_rng(0).integers(-128, 128, given["shape"], np.int8)

    def litert():
        interpreter.set_tensor(given["index"], window)
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    started, earlier = time.perf_counter(), FastestEngine.builder
    while FastestEngine.builder is earlier:
        model.scores(window)
    FastestEngine.builder.join()
    waited = time.perf_counter() - started
    return *least_microseconds(partial(model.scores, window), litert), waited


def on_aarch64(graph, instructions):
    """Returns the instructions of each function for one window of noise, on which the answer must be right."""
    window = np.random.default_rng(0).integers(-128, 128, (1, *graph.input.shape), np.int8)
    expected = np.concatenate(list(graph.run(window).values()), axis=1).astype(np.int32)
    source = batch_source(graph, True, HOST_TARGETS[instructions.name]) + MAIN % (window.size, expected.size)
    flags = [flag for flag in (*library_flags(), *instructions.flags) if flag != "-shared"]
    with tempfile.TemporaryDirectory() as scratch:
        program, log = Path(scratch) / "main", Path(scratch) / "log"
        words = ["aarch64-linux-gnu-gcc", *flags, "-static", "-xc", "-", "-o", program]
        subprocess.run(words, input=source, text=True, check=True)
        words = ["qemu-aarch64", "-cpu", CPUS[instructions], "-d", "in_asm,exec,nochain", "-D", log, program]
        assert subprocess.check_output(words, input=window.tobytes()) == expected.tobytes()
        trace = log.read_text()
    blocks = re.findall(r"^IN:.*\n((?:0x.*\n)+)", trace, re.MULTILINE)
    lengths = {int(block.partition(":")[0], 16): block.count("\n") for block in blocks}
    spent = Counter()
    call = trace[trace.index("] before\n") : trace.index("] after\n")]
    for address, function in re.findall(r"^Trace.*\[\w+/(\w+)/.*\] (.*)", call, re.MULTILINE):
        spent[function] += lengths[int(address, 16)]
    return spent


def main():
    logging.disable(logging.WARNING)
    passed, folder = True, Path(os.environ["EDGE_ML_DATA"]) / "networks"
    print(f"| Network | `scores` with {usable_sets()[0].name}, µs | LiteRT, µs | Ratio | Ready after, s |")
    print("|---|---|---|---|---|")
    for name in NETWORKS:
        ours, theirs, waited = against_litert(folder / f"{name}.tflite")
        passed &= ours <= MOST_RATIO * theirs
        print(f"| {name} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} | {waited:.1f} |", flush=True)
    print("\n| Network | Processor | Instructions | Limit |\n|---|---|---|---|")
    for name, limits in MOST_INSTRUCTIONS.items():
        graph = edge_ml.from_tflite(folder / f"{name}.tflite").graph
        for instructions, limit in limits.items():
            spent = on_aarch64(graph, instructions)
            passed &= spent.total() <= limit
            print(f"| {name} | {CPUS[instructions]} | {spent.total():,} | {limit:,} |", flush=True)
    print(f"\nThe limits {'hold' if passed else 'do NOT hold'}.")
    return passed


if __name__ == "__main__":
    raise SystemExit(not main())
