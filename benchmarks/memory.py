"""The peak memory of commands on a large network and on long sound, against their limits. It needs Linux.

python -m benchmarks.memory
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

RATE = 16_000
PIXELS, CHANNELS, LAYERS = (90, 80), 64, 12
LIMITS = {
    "inspect network.edgeml": 600,
    "export network.edgeml -o firmware": 600,
    "train words --model ridge -o words.edgeml": 1000,
    "train events --events --background other --model ridge -o events.edgeml": 1500,
    "train room --events --background other --model causal --epochs 2 -o room.edgeml": 1500,
    "predict words.edgeml quarter": 400,
    "predict words.edgeml clips": 400,
    "predict events.edgeml quarter --events": 400,
    "predict words.edgeml hour": 800,
    "inspect quarter": 400,
    "evaluate words.edgeml clips": 600,
    "evaluate events.edgeml quarter": 600,
    "report words.edgeml quarter -o report.html": 800,
}
"""In megabytes. `quarter` (of an hour, in one file) and `clips` hold 29 MB of WAV each, `events` 50, `room` 100."""


def write_network(path):
    """An int8 network whose activations are 7,200 × 64."""
    import numpy as np

    from edge_ml.ir import Graph, build
    from edge_ml.ir.ops.reductions import Argmax, Greatest
    from edge_ml.ir.ops.sliding import Axis, Conv, axes
    from edge_ml.model import Channel, Contract, Model, Task
    from edge_ml.quantize.multipliers import requantize

    rng = np.random.default_rng(0)
    contract = Contract((Channel("pixel"),), PIXELS[0] * PIXELS[1], PIXELS[0] * PIXELS[1], bits=8)
    x = image = contract.input()
    for layer in range(LAYERS):
        size = 1 if layer % 2 else 3
        window = axes(*(Axis(side, size, before=size // 2, after=size // 2) for side in PIXELS))
        weights = rng.integers(-127, 128, (CHANNELS, size**2, CHANNELS if layer % 2 else 1))
        sums = Conv(window, weights, np.zeros(CHANNELS, np.int64), np.full(x.shape[1], -128))(x)
        x = requantize(sums, 1 / (70 * weights[0].size ** 0.5), -128)
    scores = build.take(Greatest(0)(x), [0, 1], axis=1)
    outputs = {"prediction": Argmax(1)(scores), "scores": scores, "confidence": build.constant(100)}
    outputs["out_of_range"] = build.constant(0)
    Model(contract, Task.CLASSIFY, (0, 1), ((1.0, 0.0),) * 2, Graph(image, outputs)).save(path)


def write_sounds(folder):
    """Tones that glide up or down, and noise."""
    import numpy as np
    from scipy.io import wavfile

    rng = np.random.default_rng(0)

    def write(path, samples):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        wavfile.write(folder / path, RATE, samples.astype(np.int16))

    def word(label):
        pitch = np.linspace(400, 2000, rng.integers(RATE // 2, RATE * 3 // 4))[:: 1 if label == "up" else -1]
        tone = np.sin(2 * np.pi * np.cumsum(pitch) / RATE) * np.hanning(len(pitch))
        return tone * rng.uniform(2000, 20000) + rng.normal(0, 30, len(pitch))

    for name, each in (("words", 100), ("clips", 720), ("events", 600), ("room", 600)):
        for label in ("up", "down"):
            for number in range(each):
                write(f"{name}/{label}/{number}.wav", word(label))
    write("events/other/noise.wav", rng.normal(0, 300, 13_000_000))
    for number in range(4):
        write(f"room/other/{number}.wav", rng.normal(0, 300, 9_500_000))
    spoken = np.concatenate([word("up") for _ in range(100)]).astype(np.int16)
    write("quarter/up/long.wav", np.resize(spoken, 900 * RATE))
    write("hour/up/long.wav", np.resize(spoken, 3600 * RATE))


def peak_megabytes(command, folder):
    arguments = [sys.executable, "-m", "edge_ml", *command.split()]
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        errors.seek(0)
        if status:
            sys.exit(f"edge-ml {command} failed: {errors.read()}")
    return usage.ru_maxrss / 1024


def main():
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        with multiprocessing.get_context("spawn").Pool(1) as pool:  # a child's peak starts at its parent's size
            pool.apply(write_network, [Path(scratch) / "network.edgeml"])
            pool.apply(write_sounds, [Path(scratch)])
        for command, limit in LIMITS.items():
            peak = peak_megabytes(command, scratch)
            missed |= peak > limit
            print(f"{command:<76}{peak:7,.0f} MB   (limit {limit:,})", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
