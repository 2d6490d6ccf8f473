"""A year of a solar node under its learned policy, always on, and on the best fixed duty cycle.

python examples/solar_node.py [PLOT.png] [DAYS]
"""

import sys
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

import edge_ml
from edge_ml.policies import NodeEnv, read_node
from edge_ml.policies.node import ACTIONS

plot = sys.argv[1] if len(sys.argv) > 1 else "solar_node.png"
days = int(sys.argv[2]) if len(sys.argv) > 2 else 365
node = read_node(Path(__file__).with_suffix(".toml"))
model = edge_ml.policy(node)


def simulate(choose, seed):
    """What happened in each step, when `choose` turns the readings into an action."""
    env, steps, over = NodeEnv(node, days), [], False
    _, info = env.reset(seed=seed, options={"battery": 50})
    while not over:
        _, reward, _, over, info = env.step(ACTIONS.index(choose(info["readings"])))
        steps.append(info | info["readings"] | {"cost": -reward})
    run = {key: np.array([step[key] for step in steps]) for key in ("events", "sent", "cost", "flat", "battery", "sun")}
    return run | {"flat days": run["flat"].reshape(days, -1).any(axis=1)}


def schedule(hours, action, batch):
    """Awake in the busiest hours of each day, and transmitting once a batch of events waits."""
    awake = set(np.argsort(node.events.per_hour, kind="stable")[-hours:].tolist())
    return lambda now: "sleep" if int(now["hour"]) not in awake else "transmit" if now["waiting"] >= batch else action


def best(settings):
    """The schedule with the least cost, in another year than the one that is shown."""
    return min(settings, key=lambda setting: simulate(schedule(*setting), seed=0)["cost"].sum())


batches = range(1, node.events.queue + 1)
duty = best(product(range(1, 25), ("sample", "classify"), batches))
runs = {
    "Learned policy": simulate(lambda now: model.predict([list(now.values())])[0], seed=1),
    f"Best duty cycle ({duty[0]} h a day)": simulate(schedule(*duty), seed=1),
    "Always on": simulate(schedule(*best(product([24], ["classify"], batches))), seed=1),
}
for name, run in runs.items():
    print(
        f"{name}: {run['sent'].sum():,} of {run['events'].sum():,} events caught, "
        f"{run['flat days'].sum()} days with a flat battery, cost {run['cost'].sum():,.0f}"
    )

plt.rcParams.update(
    {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "axes.titlelocation": "left"}
)
figure = plt.figure(figsize=(9, 5.2), layout="constrained")
upper, lower = figure.subfigures(2, height_ratios=[1, 1.9])
(caught, flat), (battery, choices) = upper.subplots(1, 2, sharey=True), lower.subplots(1, 2, width_ratios=[1.6, 1])
colours, first = ["#0072b2", "#e69f00", "#777777"], runs["Learned policy"]
for axes, key, title in (
    (caught, "sent", f"Events caught, of {first['events'].sum():,} in {days} days"),
    (flat, "flat days", "Days with a flat battery"),
):
    axes.bar_label(
        axes.barh(list(runs), [run[key].sum() for run in runs.values()], color=colours), fmt="{:,.0f}", padding=3
    )
    axes.set(title=title, xticks=[], xmargin=0.15, ylim=(2.6, -0.6))
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(length=0)

time = np.arange(min(days, 28) * node.periods) / node.periods
battery.fill_between(time, 0, 100, where=first["sun"][: len(time)] < 1, color="#eeeeee", linewidth=0)
for order, (run, colour) in enumerate(zip(runs.values(), colours, strict=True)):
    battery.plot(time, run["battery"][: len(time)], color=colour, linewidth=1.3, zorder=5 - order)
battery.set(title="Battery in the first weeks (shaded: overcast)", xlabel="day", ylabel="%", xmargin=0, ylim=(-1, 101))

shades = ["#f2f2f2", "#a6dba0", "#1b7837", "#762a83"]
grid = [[hour, 0.15, 3, percent] for percent in range(101) for hour in range(24)]
chosen = np.reshape([ACTIONS.index(action) for action in model.predict(grid)], (101, 24))
choices.imshow(
    chosen,
    ListedColormap(shades),
    vmin=0,
    vmax=3,
    origin="lower",
    aspect="auto",
    interpolation="nearest",
    extent=(0, 24, 0, 100),
)
choices.set(title="The policy: overcast, 3 events waiting", xlabel="hour", ylabel="battery, %", xticks=range(0, 25, 6))
patches = [Patch(facecolor=shade, edgecolor="#999999", label=name) for shade, name in zip(shades, ACTIONS, strict=True)]
lower.legend(handles=patches, loc="outside lower right", ncols=4, frameon=False, handlelength=1, columnspacing=1)
figure.savefig(plot, dpi=100)
