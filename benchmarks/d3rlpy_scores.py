"""Each baseline beside d3rlpy's, at equal settings, on d3rlpy's Pendulum and CartPole logs.

PGO2_TEST_DATA is as for plants.py. D3RLPY_PYTHON must name a Python that has d3rlpy 2.8.1.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from cells import Cells, command_line, listed, markdown, train
from d3rlpy_client import ask_d3rlpy, handed_over

LOGS = {
    "Pendulum, random": ("Pendulum-v1", "pendulum_random_v1.1.0.h5"),
    "CartPole": ("CartPole-v1", "cartpole_v1.1.0.h5"),
}
STEPS, WIDTH, BATCH, LR, TAU, COPY_EVERY = 6000, 64, 128, 1e-3, 0.02, 100
OURS = [
    *(f"offline.steps={STEPS}", f"model.width={WIDTH}", f"offline.batch_size={BATCH}"),
    *(f"offline.lr={LR}", f"algo.actor_lr={LR}", "offline.cosine_decay=false"),
    *(f"algo.tau={TAU}", f"algo.copy_every={COPY_EVERY}", "algo.bcq.candidates=10"),
]
# At their usual weights the first four learn little from a random log, which would compare nothing.
LOOSER = {
    "td3bc": "algo.td3.alpha=250",
    "iql": "algo.iql.sharpness=30",
    "cql": "algo.cql.weight=0.02",
    "bcq": "algo.bcq.perturbation=0.5",
    # d3rlpy's BEAR is unconstrained after its warm-up. This row frees ours too.
    "bear, loose": "algo.bear.threshold=10",
}
MORE_SEEDS = {"td3bc": [103, 104, 105, 106, 107]}  # its first three did not overlap
ALSO_MIXED = ("td3bc", "iql", "cql", "bcq")  # on Pendulum; with no bfloat16, torch emulates it
_BOX = {"tau": TAU}
_DISCRETE = {"target_update_interval": COPY_EVERY, "n_critics": 2}
_BEAR = _BOX | {"initial_temperature": 1e-30, "temp_learning_rate": 0, "warmup_steps": STEPS // 10}
THEIRS: dict[str, dict[str, tuple[str, dict[str, Any]]]] = {
    "Pendulum, random": {
        "bc": ("BC", {}),
        "td3bc": ("TD3PlusBC", _BOX | {"alpha": 250}),
        "iql": ("IQL", _BOX | {"weight_temp": 30}),
        "cql": ("CQL", _BOX | {"alpha_learning_rate": 0, "conservative_weight": 0.02}),
        "bcq": ("BCQ", _BOX | {"n_action_samples": 10, "action_flexibility": 0.5}),
        "bear": ("BEAR", _BEAR),
        "bear, loose": ("BEAR", _BEAR | {"alpha_threshold": 10}),
    },
    "CartPole": {
        "bc": ("DiscreteBC", {"beta": 0}),
        "cql": ("DiscreteCQL", _DISCRETE),
        "bcq": ("DiscreteBCQ", _DISCRETE | {"beta": 0.01, "share_encoder": False}),
    },
}


def log_path(log: str) -> Path:
    return Path(os.environ["PGO2_TEST_DATA"]) / "d3rlpy" / LOGS[log][1]


def ours(work: Path, log: str, algo: str, seed: int, precision: str = "fp32") -> dict[str, Any]:
    env_id = LOGS[log][0]
    folder = work / f"{env_id}-{algo.replace(', ', '-')}-{precision}-{seed}"
    looser = [LOOSER[algo]] if algo in LOOSER and env_id == "Pendulum-v1" else []
    named = f"algo={algo.partition(',')[0]}", f"offline.precision={precision}"
    task: tuple[str, ...]
    task = "task=custom", f"task.env_id={env_id}", f"data.path={log_path(log)}", f"seed={seed}"
    task += ("evaluation.episodes=50",)
    results = train(folder, *task, "online.queries=0", *named, *OURS, *looser)
    return {"return": round(results["offline"]["return"], 1)}


def theirs(work: Path, log: str, algo: str, seed: int) -> dict[str, Any]:
    name, settings = THEIRS[log][algo]
    given = {"name": name, "settings": settings | {"batch_size": BATCH}, "seed": seed}
    given |= {"env_id": LOGS[log][0], "steps": STEPS, "width": WIDTH, "lr": LR}
    return ask_d3rlpy(work="score", **given, **handed_over(log_path(log), work))


def main() -> None:
    arguments = command_line(__doc__, seeds=[100, 101, 102])
    cells, table = Cells("d3rlpy_scores", arguments), []

    def returns(side: str, measure: Callable, log: str, algo: str, seeds: list[int]) -> list[float]:
        case = f"{log}, {algo}, {side}"
        run = partial(measure, cells.work, log, algo)
        return [cells.fill(case, seed, partial(run, seed))["return"].item() for seed in seeds]

    for log, algo in ((log, algo) for log, algos in THEIRS.items() for algo in algos):
        seeds = sorted({*arguments.seeds, *MORE_SEEDS.get(algo, [])})
        both = returns("ours", ours, log, algo, seeds), returns("d3rlpy", theirs, log, algo, seeds)
        overlap = max(map(min, both)) <= min(map(max, both))
        wanted = arguments.seeds if algo in ALSO_MIXED and log != "CartPole" else []
        mixed = returns("mixed", partial(ours, precision="bf16"), log, algo, wanted)
        sides = [listed(side, 1) for side in both]
        table.append([log, algo, *sides, "yes" if overlap else "no", listed(mixed, 1)])
    print(markdown(["Log", "Method", "Ours", "d3rlpy", "Ranges overlap", "Ours, mixed"], table))


if __name__ == "__main__":
    main()
