"""The gateway's process with a slow model, whose prediction says whether a window's first channel counts up by 1.

python -m tests.support.slow_gateway SECONDS_FOR_A_WINDOW SECONDS_OF_WORK_THAT_MAY_WAIT SECONDS_UNTIL_DEAF SETTINGS
"""

import sys
import time

import numpy as np

from edge_ml import console
from gateway import inbox
from gateway.__main__ import serve
from gateway.storage import waiting
from gateway.streams.inference import Inference

usual_reports = Inference.reports


def slow_reports(inference, runner, part, windows):
    done_at = time.thread_time() + len(windows) * float(sys.argv[1])
    while time.thread_time() < done_at:
        pass
    are_whole = (np.diff(windows[:, :, 0]) == 1).all(axis=1)
    reports, scores = usual_reports(inference, runner, part, windows)
    for report, is_whole in zip(reports, are_whole, strict=True):
        report["prediction"] = "whole" if is_whole else "spans a hole"
    return reports, scores


if __name__ == "__main__":
    Inference.reports = slow_reports
    waiting.MAX_WORK_SECONDS = float(sys.argv[2])
    inbox.DEAF_SECONDS = float(sys.argv[3])
    console.run(lambda: serve(sys.argv[4], as_json=True))
