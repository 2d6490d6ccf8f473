"""Words in a noisy stream.

EDGE_ML_DATA=path/to/data python -m benchmarks.words [--model FILE] [--hold-out] [--wake WORD]

It trains on data/keywords with the default search, and plays the test words and other speech over the test noise. The
stream is made here, and shares no code with training. It exits with 1 if a limit is missed.
"""

import argparse
import os
import sys
import tempfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

import edge_ml
from edge_ml.data import examples_for
from edge_ml.data.events import events_in
from edge_ml.ir import Floats
from edge_ml.model import Model
from edge_ml.scoring.events import answers_of
from firmware_export.targets.chips import chip_named
from firmware_export.verify.cost import cost

OPTIONS = {"events": True, "stream": True, "background": "other", "chip": "cortex-m4", "flash": "32k", "ram": "12k"}
LEAST_F1 = {(20, 1): 0.88, (10, 1): 0.82, (20, 0.1): 0.88}
"""Each key is how many dB the noise lies under the words, and the gain of the whole stream."""
LEVEL = 2500
MOST_INSTRUCTIONS_A_SECOND = 3.5e6


class Score(NamedTuple):
    caught: int
    missed: int
    false: int
    hours: float

    @property
    def f1(self) -> float:
        return 2 * self.caught / (2 * self.caught + self.missed + self.false)


def read(path: Path) -> Floats:
    return soundfile.read(path, dtype="int16")[0].astype(np.float64)


def stream_of(clips: list[Path], noises: list[Path], under: float) -> tuple[Floats, list[tuple[int, int, str]]]:
    """Shuffles the clips, 1 to 2 s apart and within 3 dB of one level. Returns the samples, and each clip's span."""
    rng = np.random.default_rng(0)
    rate = soundfile.info(clips[0]).samplerate
    parts, spans = [np.zeros(2 * rate)], []
    for at in rng.permutation(len(clips)):
        clip = read(clips[at])
        energy = np.cumsum(clip**2)
        loudest = np.sqrt((energy[rate // 5 :] - energy[: -rate // 5]).max() / (rate // 5))
        first = sum(map(len, parts))
        spans.append((first, first + len(clip), clips[at].parent.name))
        parts += [clip * LEVEL / loudest * 10 ** (rng.uniform(-3, 3) / 20), np.zeros(rng.integers(rate, 2 * rate))]
    words = np.concatenate(parts)
    noise = np.concatenate([each / each.std() for each in map(read, noises)])
    return words + np.resize(noise, len(words)) * LEVEL * 10 ** (-under / 20), spans


def score(model: Model, samples: Floats, spans: list[tuple[int, int, str]]) -> Score:
    """A word is caught by its own label, up to 1 s after its end. All other events are false."""
    rate = model.contract.rate_hz or 0
    stream = examples_for(model, samples.round().clip(-32768, 32767)[:, None]).recordings
    events = events_in(answers_of(model, stream), model.decision)
    words = [span for span in spans if span[2] != "other" and span[2] in model.labels]
    caught = sum(
        any(first <= event.row < end + rate and model.labels[event.label] == word for event in events)
        for first, end, word in words
    )
    return Score(caught, len(words) - caught, len(events) - caught, len(samples) / rate / 3600)


def split(folder: Path, hold_out: bool) -> tuple[list[Path], list[Path], list[Path]]:
    """Returns the files to train on, and the clips and the noises to test on."""

    def files(*names: str) -> list[Path]:
        return [path for name in names for path in sorted((folder / name).glob("*/*.wav"))]

    if not hold_out:
        return files("train", "other_train", "noise_train"), files("test", "other_test"), files("noise_test")
    clips, noises = files("train", "other_train"), files("noise_train")
    held = [path for path in clips if zlib.crc32(path.stem.split("_")[0].encode()) % 3 == 0]
    return [*(path for path in clips if path not in held), *noises[1:]], held, noises


def trained(files: list[Path], wake: str | None) -> Model:
    """With a wake word, the other words are background too."""
    with tempfile.TemporaryDirectory() as folder:
        for path in files:
            label = path.parent.name if wake in (None, path.parent.name) else "other"
            (Path(folder) / label).mkdir(exist_ok=True)
            (Path(folder) / label / f"{path.stem}_{path.parent.name}.wav").write_bytes(path.read_bytes())
        return edge_ml.train(folder, **OPTIONS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="Score this model instead of training one.")
    parser.add_argument("--hold-out", action="store_true", help="Score a third of the training clips instead.")
    parser.add_argument("--wake", metavar="WORD", help="Train for this word alone.")
    options = parser.parse_args()
    training, clips, noises = split(Path(os.environ["EDGE_ML_DATA"]) / "keywords", options.hold_out)
    model = edge_ml.load(options.model) if options.model else trained(training, options.wake)
    contract = model.contract
    print(f"{model.facts['kind']}, window {contract.window}, hop {contract.hop}, {model.events}\n")
    print("| Noise under the words | Gain | Caught | Missed | False | False an hour | F1 |\n" + "|---" * 7 + "|")
    passes = True
    for (under, gain), least in LEAST_F1.items():
        samples, spans = stream_of(clips, noises, under)
        found = score(model, samples * gain, spans)
        counts = f"{found.caught} | {found.missed} | {found.false} | {found.false / found.hours:.0f}"
        print(f"| {under} dB | {gain:g} | {counts} | {found.f1:.3f} |")
        passes &= found.f1 >= least

    windows = contract.quantize(samples[: 4 * contract.window].reshape(4, -1, 1))
    on_m4, on_rp2040 = (
        cost(model, chip_named(chip).clocked, windows, "speed", True) for chip in ("cortex-m4", "rp2040")
    )
    a_second = on_m4.instructions * (contract.rate_hz or 0) / contract.hop
    print(f"\nCortex-M4: {on_m4.flash_bytes:,} B of flash, {on_m4.ram_bytes:,} B of RAM, {a_second:,.0f} instr./s")
    print(f"rp2040: {on_rp2040.processor_share:.0%} of the processor")
    return int(not (passes and a_second <= MOST_INSTRUCTIONS_A_SECOND and on_rp2040.processor_share < 1))


if __name__ == "__main__":
    sys.exit(main())
