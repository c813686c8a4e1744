"""Record a log in a Gymnasium environment.

pgo2 collect Pendulum-v1 --steps 20000 --out pendulum.hdf5
pgo2 collect Pendulum-v1 --policy runs/a --noise 0.2 --episodes 50 --out noisy.hdf5
pgo2 collect plant:Tank-v0 --policy control:pid --format minari --out tank-pid-v0

Its spaces must be arrays, or dicts and tuples of them. Continuous actions are clipped to their
bounds, and recorded as applied. A Minari dataset that is written below $MINARI_DATASETS_PATH
(~/.minari/datasets) loads by its id.
"""

import argparse
import json
import math
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pgo2_lightning.errors import UserError

if TYPE_CHECKING:
    import gymnasium as gym

    from pgo2_lightning.tasks.recording import Actor
    from pgo2_lightning.tasks.writers import Episode

_DEFAULT_STEPS = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("env_id", metavar="ENV", help="a Gymnasium id; module:ID imports the module first")
    add("--out", type=Path, required=True, help="a .hdf5 file, or a folder for Minari")
    add(
        "--format",
        choices=("d4rl", "minari"),
        default="d4rl",
        help="default: d4rl; minari needs that extra",
    )
    add(
        "--policy",
        default="random",
        help="random (the default), a run folder, or module:callable from observation to action",
    )
    add(
        "--noise",
        type=float,
        default=0.0,
        help="continuous actions: Gaussian deviation, as a share of half the range; "
        "discrete: the chance of a random action",
    )
    add("--steps", type=int, help=f"stop after this many (default: {_DEFAULT_STEPS:,})")
    add("--episodes", type=int, help="stop after this many, or at --steps if that is given")
    add("--max-episode-steps", type=int, metavar="STEPS", help="a time limit for each episode")
    add("--env-kwargs", default="{}", metavar="JSON", help="passed to gymnasium.make")
    add("--seed", type=int, default=0, help="of the environment, actions and noise (default: 0)")
    add("--overwrite", action="store_true", help="replace a log at --out, once the new is whole")


def run(arguments: argparse.Namespace) -> None:
    _check_numbers(arguments)
    _check_destination(arguments.out, arguments.format, arguments.overwrite)

    from tqdm import tqdm

    from pgo2_lightning.tasks.recording import record_episodes
    from pgo2_lightning.tasks.writers import write_d4rl, write_minari

    steps = arguments.steps or (None if arguments.episodes else _DEFAULT_STEPS)
    lengths, returns = [], []
    with _make_env(arguments) as env, tqdm(total=steps, unit="step", disable=None) as progress:
        episodes = record_episodes(
            env,
            _load_actor(arguments.policy),
            steps=steps,
            episodes=arguments.episodes,
            noise=arguments.noise,
            seed=arguments.seed,
        )

        def tallied() -> Iterator["Episode"]:
            for episode in episodes:
                lengths.append(len(episode.rewards))
                returns.append(episode.rewards.sum())
                progress.update(lengths[-1])
                yield episode

        write = write_minari if arguments.format == "minari" else write_d4rl
        write(tallied(), env, arguments.out)
    print(
        f"Wrote {arguments.out}. Steps: {sum(lengths):,}. Episodes: {len(lengths):,}. "
        f"Mean return: {sum(returns) / len(returns):.6g}."
    )


def _check_numbers(arguments: argparse.Namespace) -> None:
    for name, least in (
        ("steps", 1),
        ("episodes", 1),
        ("max_episode_steps", 1),
        ("noise", 0),
        ("seed", 0),
    ):
        value = getattr(arguments, name)
        if value is not None and not least <= value < math.inf:
            raise UserError(f"--{name.replace('_', '-')} must be {least} or more, not {value}.")


def _check_destination(path: Path, kind: str, overwrite: bool) -> None:
    if kind == "d4rl":
        if path.suffix.lower() not in (".hdf5", ".h5") or path.is_dir():
            raise UserError(
                f"--out {path} must be a file that ends in .hdf5 or .h5. "
                "For a Minari folder, add --format minari."
            )
        taken = path.exists()
    else:
        taken = (path / "data" / "metadata.json").is_file()
        if not taken and path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise UserError(f"{path} exists, and is not a Minari dataset. Choose another --out.")
    if taken and not overwrite:
        raise UserError(f"{path} exists. Choose another --out, or add --overwrite.")


def _make_env(arguments: argparse.Namespace) -> "gym.Env":
    import gymnasium as gym

    try:
        settings: dict[str, Any] = {**json.loads(arguments.env_kwargs)}
    except (ValueError, TypeError) as error:
        raise UserError("--env-kwargs must be a JSON object, such as '{\"g\": 9.81}'.") from error
    if arguments.max_episode_steps:
        settings["max_episode_steps"] = arguments.max_episode_steps
    try:
        return gym.make(arguments.env_id, **settings)
    except (gym.error.Error, ImportError, TypeError, ValueError) as error:
        raise UserError(f"Cannot make the environment {arguments.env_id!r}: {error}") from error


def _load_actor(policy: str) -> "Actor | None":
    if policy == "random":
        return None
    if Path(policy).is_dir():
        import pgo2_lightning
        from pgo2_lightning.runs.folder import RunFolder
        from pgo2_lightning.tasks.dict_order import as_row

        act, folder = pgo2_lightning.load_policy(policy).act, RunFolder(policy)
        order = folder.read_spaces().get("observation_order") if folder.spaces.exists() else None
        return lambda observation: act(as_row(observation, order))
    if ":" not in policy:
        raise UserError(f"--policy {policy} is not random, a run folder or module:callable.")
    try:
        actor = resolve_name(policy)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"--policy: cannot load {policy!r}: {error}") from error
    if not callable(actor) or isinstance(actor, type):
        raise UserError(f"--policy {policy} must be a function from an observation to an action.")
    return actor
