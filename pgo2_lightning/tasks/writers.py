"""Writing recorded episodes as D4RL HDF5 or as a Minari dataset."""

import json
import re
import tempfile
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import h5py
import numpy as np
from gymnasium.envs.registration import EnvSpec

from pgo2_lightning.data.catalogue import minari_root
from pgo2_lightning.data.readers.arrays import COLUMNS, column_names
from pgo2_lightning.errors import missing_extra
from pgo2_lightning.files import replacing
from pgo2_lightning.tasks.dict_order import sorted_leaves


class Episode(NamedTuple):
    """T steps. Observations and actions are arrays, or dicts or tuples of them, as their spaces."""

    observations: Any  # T + 1
    actions: Any
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray


def _flat(batch: Any) -> np.ndarray:
    """One row a step, with a discrete value as one column."""
    return np.hstack([leaf.reshape(len(leaf), -1) for _, leaf in sorted_leaves(batch)])


def write_d4rl(episodes: Iterable[Episode], env: gym.Env, path: Path) -> None:
    discrete = isinstance(env.action_space, gym.spaces.Discrete)
    with replacing(path) as draft, h5py.File(draft, "w") as file:
        for episode in episodes:
            observations = _flat(episode.observations)
            arrays = {
                "observations": observations[:-1],
                "next_observations": observations[1:],
                "actions": episode.actions if discrete else _flat(episode.actions),
                "rewards": episode.rewards,
                "terminals": episode.terminations,
                "timeouts": episode.truncations & ~episode.terminations,
            }
            for key, values in arrays.items():
                _append(file, key, values)
        leaves = dict(sorted_leaves(episode.observations))
        if any(isinstance(key, str) for keys in leaves for key in keys):
            names = [column_names("/".join(map(str, keys)), leaves[keys].shape) for keys in leaves]
            file["observations"].attrs[COLUMNS] = json.dumps([*chain(*names)])


def _append(file: h5py.File, key: str, values: np.ndarray) -> None:
    shape = values.shape[1:]
    if key not in file:
        chunk = (max(1, min(2**12, 2**18 // values[0].nbytes)), *shape)
        file.create_dataset(key, (0, *shape), values.dtype, maxshape=(None, *shape), chunks=chunk)
    dataset = file[key]
    dataset.resize(len(dataset) + len(values), axis=0)
    dataset[-len(values) :] = values


def write_minari(episodes: Iterable[Episode], env: gym.Env, path: Path) -> None:
    """`path` becomes the dataset's folder; a dataset already there has its `data` replaced."""
    try:
        import minari
        from minari.data_collector import EpisodeBuffer
        from minari.dataset.minari_storage import MinariStorage
    except ImportError as error:
        raise missing_extra("Writing a Minari dataset", "minari") from error

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as scratch:
        draft = Path(scratch).resolve() / "data"
        storage = MinariStorage.new(
            draft, env.observation_space, env.action_space, _storable_spec(env), jpeg_encoding=False
        )
        storage.update_metadata(
            {"dataset_id": _dataset_id(path), "minari_version": minari.__version__}
        )
        storage.update_episodes(EpisodeBuffer(**episode._asdict()) for episode in episodes)
        path.mkdir(exist_ok=True)
        if (path / "data").exists():
            (path / "data").rename(draft.with_name("replaced"))
        draft.rename(path / "data")


def _storable_spec(env: gym.Env) -> EnvSpec | None:
    """An environment that was registered as a class, not by its path, cannot be written down."""
    try:
        return env.spec if env.spec and env.spec.to_json() else None
    except (TypeError, ValueError):
        return None


def _dataset_id(path: Path) -> str:
    """Minari's ids are paths below its root, and must end in a version."""
    path, root = path.resolve(), minari_root().resolve()
    name = path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
    name = re.sub(r"[^\w/-]", "_", name)
    return name if re.search(r".-v\d+$", name) else f"{name}-v0"
