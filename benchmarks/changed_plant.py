"""A reactor whose steam valve slips after the log was written, driven through the command line.

Each seed writes a CSV log and trains on it once. Then 60 rounds of `ask` and `tell` and one `adapt`
are run twice: on the changed plant, and on the unchanged one. The commands share one process, to
save their imports; each reads the run folder afresh.
"""

import csv
import io
import json
import shutil
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cells import Cells, command_line, print_table, train

from pgo2_lightning import load_policy
from pgo2_lightning.cli.main import main as command

QUERIES = 60
SHIFT = 50  # steps in an episode
SLIPS = {"changed": 18.0, "unchanged": 0.0}


def pgo2(*arguments: object) -> str:
    with redirect_stdout(io.StringIO()) as output:
        if status := command([str(argument) for argument in arguments]):
            raise SystemExit(status)
    return output.getvalue()


def start(rng: np.random.Generator, count: int) -> np.ndarray:
    """Rows of (temperature in °C, feed in kg/h)."""
    return np.column_stack([rng.uniform(165, 195, count), rng.uniform(1000, 1400, count)])


def step(
    rng: np.random.Generator, states: np.ndarray, valves: np.ndarray, slip: float
) -> tuple[np.ndarray, np.ndarray]:
    """Steam heats and feed cools. Profit is the yield, which peaks at 180 °C, less the steam."""
    temperature, feed = states.T
    steam = (valves - slip).clip(min=0)
    heating = 0.5 * steam - 0.02 * feed - 0.3 * (temperature - 180)
    temperature = temperature + heating + rng.normal(0, 1, len(states))
    profit = 5000 * np.exp(-(((temperature - 180) / 15) ** 2)) - 10 * steam
    feed = feed + 0.1 * (1200 - feed) + rng.normal(0, 50, len(states))
    return np.column_stack([temperature, feed]), profit + rng.normal(0, 100, len(states))


def write_log(path: Path, seed: int) -> None:
    """100 shifts under a sluggish controller, with the operators' own adjustments."""
    rng = np.random.default_rng([seed, 0])
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["episode", "obs_temperature", "obs_feed", "action", "reward"])
        for episode in range(100):
            state = start(rng, 1)
            for _ in range(SHIFT):
                valve = (48 + 0.5 * (180 - state[:, 0]) + rng.normal(0, 10)).clip(0, 100)
                after, profit = step(rng, state, valve, slip=0.0)
                table.writerow([episode, *state[0], valve[0], profit[0]])
                state = after


def mean_return(act: Callable[[np.ndarray], np.ndarray], slip: float) -> float:
    rng = np.random.default_rng(1000)
    states, total = start(rng, 200), 0.0
    for _ in range(SHIFT):
        states, profit = step(rng, states, act(states)[:, 0], slip)
        total += profit.mean()
    return round(float(total))


def measure(work: Path, seed: int, plant: str, *settings: str) -> dict[str, Any]:
    log, offline, run = work / f"{seed}.csv", work / f"{seed}", work / f"{seed}-{plant}"
    write_log(log, seed)
    bounds = "task.action_low=[0]", "task.action_high=[100]"
    train(offline, "task=custom", f"data.path={log}", *bounds, f"seed={seed}", *settings)
    shutil.rmtree(run, ignore_errors=True)
    shutil.copytree(offline, run)

    rng, slip = np.random.default_rng([seed, 1]), SLIPS[plant]
    state = start(rng, 1)
    for _ in range(QUERIES):
        asked = json.loads(pgo2("ask", run, f"--obs={state[0, 0]},{state[0, 1]}", "--json"))
        state, profit = step(rng, state, np.array(asked["action"]), slip)
        result = f"--reward={profit[0]}", f"--next-obs={state[0, 0]},{state[0, 1]}"
        pgo2("tell", run, "--query", asked["query"], *result)
    verdict = json.loads(pgo2("adapt", run, "--json"))
    return {
        "as_logged": mean_return(load_policy(offline).act, 0.0),
        "before": mean_return(load_policy(offline).act, slip),
        "after": mean_return(load_policy(run).act, slip),
        "accepted": verdict["accepted"],
    }


def main() -> None:
    arguments = command_line(__doc__, seeds=[100, 101, 102, 103])
    cells = Cells("changed_plant", arguments)
    table = []
    for plant in SLIPS:
        for seed in arguments.seeds:
            cells.fill(plant, seed, partial(measure, cells.work, seed, plant))
            cell = cells.read()[plant][str(seed)]
            gain = cell["after"] - cell["before"]
            if plant == "changed":
                outcome = f"{gain / (cell['as_logged'] - cell['before']):.0%} of the loss recovered"
            else:
                outcome = f"{gain / cell['before']:+.1%}"
            returns = [f"{cell[name]:,}" for name in ("as_logged", "before", "after")]
            update = "accepted" if cell["accepted"] else "declined"
            table.append([plant, str(seed), *returns, update, outcome])
    header = ["Plant", "Seed", "Offline, old plant", "Offline", "After 60 queries", "Update", ""]
    print_table(header, table)


if __name__ == "__main__":
    main()
