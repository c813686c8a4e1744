"""Where episodes end, as far as a log's flags and ids say."""

from dataclasses import dataclass

import numpy as np

from pgo2_lightning.data.columns import DONE, bare
from pgo2_lightning.data.config import ColumnsConfig
from pgo2_lightning.data.rows import Rows, counted
from pgo2_lightning.data.time_limits import find_time_limits
from pgo2_lightning.errors import UserError


@dataclass
class Boundaries:
    """Masks over the rows."""

    terminated: np.ndarray
    last: np.ndarray  # the last step of an episode, for whatever reason
    closing: np.ndarray  # no step: only the observation that follows an episode's last one


def group_episodes(rows: Rows, interleaved: bool) -> None:
    """Bring each episode's rows together if asked to; otherwise an id that returns is a new one."""
    if rows.episodes is None:
        if interleaved:
            raise UserError(
                f"{rows.source}: data.interleaved=true needs episode ids. "
                "Name their column with data.columns.episode=NAME."
            )
        return
    if interleaved:
        if (rows.episodes < 0).any():
            # Dropping the row would join its neighbours across a gap that nobody can place.
            raise UserError(
                f"{rows.source}, row {rows.numbers[rows.episodes.argmin()]}, column "
                f"{rows.names['episode'][0]!r}: with data.interleaved=true every row needs an id."
            )
        rows.take(np.argsort(rows.episodes, kind="stable"))
        return
    known = np.flatnonzero(rows.episodes >= 0)
    starts = known[np.diff(rows.episodes[known], prepend=-1) != 0]
    returns = np.delete(starts, np.unique(rows.episodes[starts], return_index=True)[1])
    if not len(returns) or rows.flag("terminated").all():
        return
    finding = f"row {rows.numbers[returns[0]]} returns to an earlier episode id"
    remedy = "If episodes ran side by side, each in time order, set data.interleaved=true."
    if "next_observations" not in rows.values and 2 * len(starts) > len(rows):
        raise UserError(
            f"{rows.source}: {finding}, and most rows are followed by another episode's, so "
            f"their next observations are unknown. {remedy}"
        )
    rows.notes.append(f"The {finding}, and was read as the start of a new episode. {remedy}")


def translate_flags(rows: Rows) -> None:
    """Other libraries' ways to say where an episode ends, as ours."""
    if "continued" in rows.values and "terminated" not in rows.values:
        rows.values["terminated"] = 1 - rows.values["continued"]
        rows.names["terminated"] = rows.names["continued"]
    if "ended" in rows.values and bare(rows.names["ended"][0]) == "islast":
        # RLDS pads the row of the final observation with an action and a reward of zero.
        final = rows.flag("ended")
        if "next_observations" not in rows.values and not rows.values["reward"][final].any():
            rows.values["actions"][final] = rows.values["reward"][final] = np.nan


def find_boundaries(rows: Rows, settings: ColumnsConfig) -> Boundaries:
    terminated, truncated = rows.flag("terminated"), rows.flag("truncated")
    flagged = terminated | truncated
    done = terminated.any() and bare(rows.names["terminated"][0]) in DONE.split()
    if done:
        terminated &= ~truncated  # Gym sets `done` at a time limit too
    marked = rows.flag("ended") | _later(rows.flag("started"))
    if rows.episodes is not None:
        marked |= np.append(rows.episodes[1:] != rows.episodes[:-1], True)

    idle = np.isnan(rows.values["reward"][:, 0])
    idle[idle] = np.isnan(rows.values["actions"][idle]).all(axis=1)
    at_end = marked | flagged
    if rows.episodes is None:
        at_end |= _earlier(at_end)
    at_end[-1] = True
    parted = np.zeros_like(marked) if rows.breaks is None else rows.breaks
    at_end |= parted
    closing = idle & at_end
    if closing.any():
        terminated |= _later(closing & terminated) & ~(flagged | marked)
        rows.notes.append(
            f"{counted(int(closing.sum()), 'row')} with no action and no reward gave the final "
            "observation of an episode."
        )
    steps = ~closing
    terminated &= steps

    doubled = terminated & _later(terminated) & ~marked
    if doubled.any() and not terminated[steps].all():
        # In d3rlpy's CartPole log the pole is still up on the second flagged row, and falls with
        # that row's action: the first flag only says that the next observation is the last.
        early = doubled & _later(marked) & ~_earlier(doubled)
        terminated &= ~early
        flagged &= ~early | truncated
        _note_doubled(rows, int(early.sum()), int((doubled & ~early).sum()))

    last = (flagged | marked | _later(closing)) & steps
    last[-1] = steps[-1]
    last |= parted & steps
    if settings.terminated is None and (done or "truncated" not in rows.values):
        terminated &= ~find_time_limits(rows, terminated, last, steps)
    closing_own_episode = closing & ~_earlier(marked if rows.episodes is not None else closing)
    # A closing row alone in its episode follows nothing, and is simply a row with empty cells.
    return Boundaries(terminated, last, closing_own_episode)


def _note_doubled(rows: Rows, merged: int, kept: int) -> None:
    if merged:
        rows.notes.append(
            f"{counted(merged, 'episode')} had the terminal flag on the last two rows. Both were "
            "kept as steps, and only the second is terminal."
        )
    if kept:
        rows.notes.append(
            f"{counted(kept, 'terminal row')} directly after another counted as episodes of one "
            "step. If the flag was only repeated, episode ids would say so (data.columns.episode)."
        )


def _earlier(mask: np.ndarray) -> np.ndarray:
    """At each row, the mask's value on the row before."""
    return np.append(False, mask[:-1])


def _later(mask: np.ndarray) -> np.ndarray:
    return np.append(mask[1:], False)
