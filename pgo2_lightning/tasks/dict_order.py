"""The order in which a log holds the values of a Dict observation.

Gymnasium flattens a Dict in the order of its space, and stored dicts are read in sorted order.
An order here is a list that gives each of the log's columns its place in the sorted row.
Columns that are named after the keys, as `obs_goal_0` and `observations/goal_0` are, give it.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from pgo2_lightning.data.columns import plain
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError

Path = tuple[str | int, ...]


def leaf_spaces(space: gym.Space, path: Path = ()) -> Iterator[tuple[Path, gym.Space]]:
    """In the space's own order."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for key, member in (
            space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space)
        ):
            yield from leaf_spaces(member, (*path, key))
    elif space.shape is None:
        raise UserError(f"A log holds numbers of a fixed shape, not {space}.")
    else:
        yield path, space


def sorted_leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The arrays in an observation, or in a batch of them."""
    if isinstance(value, Mapping | tuple):
        for key in sorted(value) if isinstance(value, Mapping) else range(len(value)):
            yield from sorted_leaves(value[key], (*path, key))
    else:
        yield path, value


def as_row(observation: Any, order: list[int] | None) -> np.ndarray:
    """As a log in that order holds it."""
    row = np.concatenate([np.ravel(leaf) for _, leaf in sorted_leaves(observation)], dtype="f")
    return row if order is None else row[order]


def own_order(space: gym.Space) -> list[int]:
    places = _places(space)
    return [place for path, _ in leaf_spaces(space) for place in places[path]]


def logged_order(space: gym.Space, log: Transitions) -> list[int]:
    """By the columns' names; failing that Gymnasium's, unless only the sorted order fits."""
    own = own_order(space)
    if len(own) != log.observations.shape[1]:
        return own
    if named := _by_name(space, log.observation_names):
        return named
    sample = log.observations[:: len(log) // 1000 + 1]
    if own != sorted(own) and _misfit(space, sample, sorted(own)) < _misfit(space, sample, own) / 2:
        return sorted(own)
    return own


def _places(space: gym.Space) -> dict[Path, range]:
    places, start = {}, 0
    for path, leaf in sorted(leaf_spaces(space), key=lambda pair: pair[0]):
        places[path] = range(start, start := start + int(np.prod(leaf.shape or ())))
    return places


def _by_name(space: gym.Space, names: tuple[str, ...]) -> list[int] | None:
    left = {
        f"_{plain('_'.join(map(str, path)))}_": iter(places)
        for path, places in _places(space).items()
        if any(isinstance(key, str) for key in path)
    }
    order = []
    for name in names:
        words = f"_{plain(name).replace('_index_', '_')}_"
        key = max((key for key in left if key in words), key=len, default=None)
        if key is None or (place := next(left[key], None)) is None:
            return None
        order.append(place)
    return order


def _misfit(space: gym.Space, sample: np.ndarray, order: list[int]) -> float:
    """The share of cells that the space would not contain, if the log were in that order."""
    rows, places, faults = sample[:, np.argsort(order)], _places(space), 0
    for path, leaf in leaf_spaces(space):
        cells = rows[:, places[path]]
        if isinstance(leaf, gym.spaces.Box):
            faults += ((cells < leaf.low.ravel()) | (cells > leaf.high.ravel())).sum()
        else:
            faults += (cells != cells.round()).sum()
    return faults / sample.size
