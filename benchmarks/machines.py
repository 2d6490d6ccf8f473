"""A detector's alarm on real and simulated machines, against its limits. Faults count by `level == alarm`.

EDGE_ML_DATA=path/to/data python -m benchmarks.machines [pump] [bearings] [speeds] [reasons]
"""

import logging
import os
import re
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

import edge_ml
from benchmarks.learning import parts
from sensors_sim.scenarios.motor import RATE_HZ, STATES, Machine, motor, vibration
from sensors_sim.scenarios.speeds import speed_at_samples

LEAST_F1, MOST_FALSE_ALARMS = 0.76, 0.137
HEALTHY_SHARE = 0.45
LESSONS = ((0.05, 0.2), (0.1, 0.25))
SAMPLINGS = {"512": (512, None), "512, no overlap": (512, 512), "2,048": (2048, 2048)}
WINDOW, MOTORS = 256, 12
SPEEDS = {"three speeds": "0.6,0.8,1", "a run-up": "0.5..1"}
LEAST_RECALL, MOST_MOTOR_ALARMS, MOST_MEMORY = (0.85, 0.95), 0.02, 1000
FAULTS = ("times 3", "times 0.1", "stuck", "tone 0.03", "tone 0.11", "tone 0.23", "tone 0.42")
"""A tone lies at that share of the rate, and its amplitude is twice the channel's standard deviation."""
LEAST_NAMED, LEAST_IN_BAND = 0.95, 0.8


def alarms(model, X):
    return np.array([each["level"] == "alarm" for each in model.levels(X)])


def pump(data):
    train, test = parts(data / "skab_pump")
    model = edge_ml.train(train, task="anomaly", adaptive=True)
    truth, raised = test["label"] == "anomaly", pd.Series(False, test.index)
    for recording, rows in test.groupby("recording"):
        raised[rows.index] = alarms(model.learn(train[train["recording"] == recording]), rows)
    f1, false_alarms = f1_score(truth, raised), raised[~truth].mean()
    print(f"The pump: an F1 of {f1:.3f}, with {false_alarms:.1%} false alarms\n")
    return f1 >= LEAST_F1 and false_alarms <= MOST_FALSE_ALARMS


def bearings(data):
    lives = [pd.read_csv(path) for path in sorted((data / "bearing_lives").glob("*.csv.gz"))]
    ages = [pd.factorize(life["recording"])[0] / life["recording"].nunique() for life in lives]
    print("| Window | Lesson | Early alarms | Alarms at failure | First alarm, share of life |\n" + "|---" * 5 + "|")
    passed = True
    for (name, (window, hop)), (first, end) in product(SAMPLINGS.items(), LESSONS):
        end += 0.15 * (window == 2048)  # a lesson takes 32 windows
        lessons = [life[(age >= first) & (age < end)] for life, age in zip(lives, ages, strict=True)]
        model = edge_ml.train(pd.concat(lessons), task="anomaly", adaptive=True, window=window, hop=hop)
        firsts, failing = [], 0
        for life, age, lesson in zip(lives, ages, lessons, strict=True):
            raised = alarms(model.learn(lesson), life[age >= end])
            firsts.append(end + (1 - end) * np.append(raised, True).argmax() / len(raised))
            failing += raised[-1]
        early = sum(share < HEALTHY_SHARE for share in firsts)
        shares = ", ".join(f"{share:.0%}" for share in firsts)
        print(f"| {name} | {first:.0%} to {end:.0%} | {early} | {failing} | {shares} |", flush=True)
        passed &= early <= 1 and failing == len(lives)
    return passed


def windows(samples, length=WINDOW):
    return samples[: len(samples) // length * length].reshape(-1, length, samples.shape[1])


def running(machine, state, count, rng, speed, only_level):
    """So many windows at these speeds. With `only_level`, the speed scales the vibration and moves no frequency."""
    if not only_level:
        return windows(vibration(machine, state, count * WINDOW, rng, speed=speed))
    samples = vibration(machine, state, count * WINDOW, rng)
    centre = samples.mean(axis=0)
    return windows(centre + (samples - centre) * speed_at_samples(speed, len(samples))[:, None] ** 2)


def speeds(_):
    model = edge_ml.train(motor().query("label == 'normal'"), task="anomaly", adaptive=True, window=WINDOW)
    print(f"\nA memory takes {model.learning.memory.size} bytes.\n")
    print("| Lesson | What follows the speed | Recall | False alarms | Poor lessons |\n" + "|---" * 5 + "|")
    passed = model.learning.memory.size < MOST_MEMORY
    for (name, lesson), only_level in product(SPEEDS.items(), (False, True)):
        rng = np.random.default_rng(1)
        raised, poor = {state: [] for state in STATES}, 0
        for machine in (Machine.drawn(rng) for _ in range(MOTORS)):
            learned = model.learn(running(machine, "normal", 150, rng, lesson, only_level))
            poor += learned.facts["poor_lesson"]
            for state in STATES:
                raised[state].append(
                    alarms(learned, running(machine, state, 60, rng, SPEEDS["three speeds"], only_level))
                )
        false_alarms, recall = np.mean(raised.pop("normal")), np.mean(list(raised.values()))
        what = "the level" if only_level else "the level and the frequencies"
        print(f"| {name} | {what} | {recall:.3f} | {false_alarms:.1%} | {poor} of {MOTORS} |", flush=True)
        passed &= recall >= LEAST_RECALL[only_level] and false_alarms <= MOST_MOTOR_ALARMS
    return passed


def spoilt(X, channel, fault, rate):
    X = X.copy()
    signal = X[:, :, channel]
    if fault == "stuck":
        signal[:] = signal[0, 0]
    elif fault.startswith("times"):
        signal *= float(fault.split()[1])
    else:
        time = np.arange(signal.size).reshape(signal.shape) / rate
        signal += 2 * signal.std() * np.sin(2 * np.pi * float(fault.split()[1]) * rate * time)
    return X


def reasons(data):
    bearing = parts(data / "cwru_bearing")[0].query("label == 'normal'")
    samples = vibration(Machine.drawn(np.random.default_rng(2)), "normal", 200 * WINDOW, np.random.default_rng(3))
    simulated = pd.DataFrame(samples, columns=["ax", "ay", "az"]).assign(t=np.arange(len(samples)) / RATE_HZ)
    print("\n| Data | Detector | Windows that alarm | They name the channel | A tone's band |\n" + "|---" * 5 + "|")
    passed = True
    for (name, frame), learns in product({"cwru_bearing": bearing, "a motor": simulated}.items(), (False, True)):
        lesson, later = frame[: len(frame) * 2 // 3], frame[len(frame) * 2 // 3 :]
        model = edge_ml.train(lesson, task="anomaly", adaptive=learns, window=WINDOW)
        model = model.learn(lesson) if learns else model
        names, rate = model.contract.names, model.contract.rate_hz
        healthy = windows(later[names].to_numpy())
        raised, named, in_band = [], [], []
        for channel, fault in product(range(len(names)), FAULTS):
            found = model.levels(spoilt(healthy, channel, fault, rate))
            raised += [each["level"] == "alarm" for each in found]
            for why in (each["why"] for each in found if each["level"] == "alarm"):
                named.append(names[channel] in why.split())
                if fault.startswith("tone"):
                    band = [float(edge.replace(",", "")) for edge in re.findall(r"[\d,.]+(?=-| Hz)", why)]
                    in_band.append(bool(band) and band[0] <= float(fault.split()[1]) * rate <= band[1])
        shares = [np.mean(each) for each in (raised, named, in_band)]
        print(f"| {name} | {'learned' if learns else 'trained'} | {' | '.join(f'{share:.0%}' for share in shares)} |")
        passed &= shares[1] >= LEAST_NAMED and shares[2] >= LEAST_IN_BAND
    return passed


WORK = {each.__name__: each for each in (pump, bearings, speeds, reasons)}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    passed = [WORK[name](Path(os.environ["EDGE_ML_DATA"])) for name in sys.argv[1:] or WORK]
    sys.exit(not all(passed))
