"""From rows to transitions: none is invented across a boundary, and no complete one is lost."""

import numpy as np

from pgo2_lightning.data.boundaries import find_boundaries, find_resets
from pgo2_lightning.data.columns import FLAGS
from pgo2_lightning.data.config import AS_LISTED, DataConfig
from pgo2_lightning.data.disorder import refuse_disorder
from pgo2_lightning.data.rows import Rows, blocks, counted
from pgo2_lightning.data.spaces import ActionSpace
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.data.validation import check_width, screen_rows
from pgo2_lightning.data.wild import mark_wild_values
from pgo2_lightning.errors import UserError


def pair_rows(rows: Rows, config: DataConfig, space: ActionSpace | None) -> Transitions:
    """The rows must have been through `arrange`."""
    if space is not None:
        check_width(rows.source, rows.names["actions"], space)
    ends = find_boundaries(rows, config.columns)
    if not config.keep_outliers:
        mark_wild_values(rows, ends)
    bad, unplaced = screen_rows(rows, ends.closing, space, config.drop_bad_rows)
    steps = ~ends.closing & ~bad
    if "next_observations" not in rows.values and config.columns.time != AS_LISTED:
        if _unmarked(rows):
            ends.last |= find_resets(rows, steps & ~ends.last)
        refuse_disorder(rows, steps & ~ends.last, config)
    # The following row is this one's outcome only within an episode, and if it can be read.
    followed = np.append((~ends.last[:-1] | ends.closing[1:]) & ~unplaced[1:], False)
    if rows.breaks is not None:
        followed &= ~rows.breaks
    observations, following = rows.values["observations"], rows.values.get("next_observations")

    kept = np.flatnonzero(steps & (followed | ends.terminated) if following is None else steps)
    if not len(kept):
        raise UserError(
            f"{rows.source} holds no complete transition: no usable row is terminal, has a next "
            "observation, or is followed by another row of its episode."
        )
    terminated = ends.terminated[kept]
    last = ends.last[kept] | np.append(np.diff(kept) > 1, True)
    if following is None:
        following = np.empty((len(kept), observations.shape[1]), dtype=np.float32)
        for block in blocks(*following.shape):
            following[block] = observations[kept[block] + followed[kept[block]]]
        observations = _keep(observations, kept)
        _note_pairing(rows, int(steps.sum()) - len(kept), unbroken=not last[:-1].any())
    else:
        observations, following = _keep(observations, kept), _keep(following, kept)
        blank = np.isnan(following[:, 0])
        following[blank] = observations[blank]
        last |= _breaks(rows, observations, following, last)

    actions = _keep(rows.values["actions"], kept)
    return Transitions(
        observations=observations,
        actions=actions if rows.real_actions else _whole_if_possible(actions),
        rewards=_keep(rows.values["reward"], kept)[:, 0],
        next_observations=following,
        terminated=terminated,
        truncated=last & ~terminated,
        observation_names=rows.names["observations"],
        action_names=rows.names["actions"],
        source=rows.source,
        source_rows=_keep(rows.numbers, kept),
        notes=tuple(rows.notes),
        times=_times(rows, kept),
    )


def _times(rows: Rows, kept: np.ndarray) -> np.ndarray | None:
    if rows.times is None:
        return None
    times = rows.times[kept]
    return (times * 1e6).round().astype("datetime64[us]") if rows.dated else times


def _unmarked(rows: Rows) -> bool:
    return rows.episodes is None and not any(part in rows.values for part in FLAGS)


def _keep(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """`values[kept]` in place, which is safe because rows only ever move up."""
    if len(kept) < len(values):
        for block in blocks(len(kept), values[0].size):
            values[block] = values[kept[block]]
    return values[: len(kept)]


def _breaks(
    rows: Rows, observations: np.ndarray, following: np.ndarray, last: np.ndarray
) -> np.ndarray:
    """Unmarked rows whose next observation is not where the next row starts."""
    breaks = np.zeros(len(last), dtype=bool)
    for block in blocks(len(last) - 1, observations.shape[1]):
        starts = observations[1:][block]
        # The two copies of an observation may have been printed with different precision.
        breaks[block] = ~np.isclose(following[block], starts, rtol=1e-5, atol=1e-6).all(axis=1)
    breaks &= ~last
    if breaks.any():
        rows.notes.append(
            f"{counted(int(breaks.sum()), 'episode end')} inferred where a row's next observation "
            "is not the following row's observation."
        )
    return breaks


def _note_pairing(rows: Rows, unpaired: int, unbroken: bool) -> None:
    if unbroken and _unmarked(rows):
        rows.notes.append("No episode ids or flags: the rows were read as one unbroken run.")
    note = "Next observations were taken from the following row."
    if unpaired:
        note += (
            f" {counted(unpaired, 'row')} that nothing follows, and that did not terminate, "
            "served only as the outcome of the row before."
        )
    rows.notes.append(note)


def _whole_if_possible(actions: np.ndarray) -> np.ndarray:
    # Above 2**24 every float32 is whole, whatever it was in the file.
    if actions.shape[1] == 1 and (actions == np.round(actions)).all():
        return actions[:, 0].astype(np.int64) if np.abs(actions).max() < 2**24 else actions
    return actions
