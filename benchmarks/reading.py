"""How the time and memory of reading grow with the rows, the files and the overlap of windows.

EDGE_ML_DATA=... python -m benchmarks.reading
"""

import multiprocessing
import os
import sys
import tempfile
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from edge_ml import InputError
from edge_ml.data import cut, read_recordings
from edge_ml.data.readers.files import MAX_FILE_BYTES

FILES = 2000


def read(path, hop=64):
    examples = cut(read_recordings(path), 128, hop)
    examples.labels()
    for _ in examples.batches():
        pass


def read_with_pandas(folder):
    for path in folder.iterdir():
        pd.read_csv(path)


def refuse(path):
    with suppress(InputError):
        read(path)
        raise RuntimeError(f"{path} was not refused.")


def timed(job, *arguments):
    began = time.process_time()
    job(*arguments)
    return time.process_time() - began


def seconds(job, *arguments):
    """The median of three runs. Each has a new process, or a small job would reuse memory that a large one asks for."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        return np.median([pool.apply(timed, (job, *arguments)) for _ in range(3)])


def peak(*arguments):
    tracemalloc.start()
    read(*arguments)
    size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return size


def main():
    hapt = pd.read_csv(Path(os.environ["EDGE_ML_DATA"]) / "hapt" / "train.csv.gz")
    with tempfile.TemporaryDirectory() as scratch:
        once, tenfold, many, huge = (Path(scratch) / name for name in ("1.csv", "10.csv", "many", "huge.csv"))
        header, *lines = hapt[["recording", *hapt.columns.drop("recording")]].to_csv(index=False).splitlines(True)
        for path, copies in ((once, 1), (tenfold, 10)):
            with path.open("w") as file:
                file.write(header)
                file.writelines(f"{copy}-{line}" for copy in range(copies) for line in lines)
        many.mkdir()
        for number, rows in enumerate(np.array_split(np.arange(len(lines)), FILES)):
            (many / f"{number}.csv").write_text(header + "".join(lines[rows[0] : rows[-1] + 1]))
        with huge.open("wb") as file:
            file.truncate(MAX_FILE_BYTES + 1)

        base, memory = seconds(read, once), peak(once)
        print(f"{len(lines):,} rows: {base:.2f} s of processor time, {memory / len(lines):.0f} bytes a row at the peak")
        ratios = {
            "time, ten times the rows": (seconds(read, tenfold) / base, 14),
            "memory, ten times the rows": (peak(tenfold) / memory, 11),
            "memory, 64 times the windows": (peak(once, 1) / memory, 1.2),
            "time, refusing a file past the limit": (seconds(refuse, huge) / base, 0.1),
        }
        for_the_files = seconds(read, many) - base
        ratios["time for each file, against read_csv"] = (for_the_files / seconds(read_with_pandas, many), 4.5)
    print(f"the same rows in {FILES:,} files: {1000 * for_the_files / FILES:.2f} ms more for each file")
    for name, (ratio, limit) in ratios.items():
        print(f"{name:<40}{ratio:7.2f} ×   (limit {limit})")
    sys.exit(any(ratio > limit for ratio, limit in ratios.values()))


if __name__ == "__main__":
    main()
