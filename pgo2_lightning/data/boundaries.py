"""Where episodes end: by a log's flags and ids, less time limits, and at resets that none marks."""

from dataclasses import dataclass

import numpy as np

from pgo2_lightning.data.columns import DONE, bare
from pgo2_lightning.data.config import ColumnsConfig
from pgo2_lightning.data.rows import Rows, blocks, counted

_PROBES, _SAMPLE_CELLS = 100, 2**20
_SAMPLE = 20_000
_MOST_COLUMNS = 1000


@dataclass
class Boundaries:
    """Masks over the rows."""

    terminated: np.ndarray
    last: np.ndarray  # the last step of an episode, for whatever reason
    closing: np.ndarray  # no step: only the observation that follows an episode's last one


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
        terminated &= ~_time_limits(rows, terminated, last, steps)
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


def _time_limits(
    rows: Rows, terminated: np.ndarray, last: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Terminals that pile up at the greatest length, on rows that look like any other."""
    limits, ends = np.zeros_like(terminated), np.flatnonzero(last)
    if not terminated.any():
        return limits
    lengths = np.diff(np.cumsum(steps)[ends], prepend=0)
    longest = int(lengths.max())
    at_limit = ends[(lengths == longest) & terminated[ends]]
    fewest = max(3 if longest >= 10 else 10, 2 * (lengths == longest - 1).sum())
    # A log that has cut other episodes short at this length knows the difference.
    knows = ((lengths == longest) & ~terminated[ends])[:-1].any()
    if longest == 1 or len(at_limit) < fewest or knows:
        return limits
    if not _stand_out(rows, at_limit, np.flatnonzero(terminated), np.flatnonzero(steps & ~last)):
        limits[at_limit] = True
        name = rows.names["terminated"][0]
        rows.notes.append(
            f"{name!r} ends {counted(len(at_limit), 'episode')} at exactly step {longest:,}, and "
            "none runs longer, so it was read there as a time limit. If nothing more can happen "
            f"after that step, set data.columns.terminated={name}."
        )
    return limits


def _stand_out(rows: Rows, probes: np.ndarray, terminal: np.ndarray, going: np.ndarray) -> bool:
    """Whether a row's own values foretell the end, as a goal, a countdown or a payout does."""
    parts = [rows.values.get("next_observations", rows.values["observations"])]
    parts += [rows.values["observations"], rows.values["reward"]]
    width = sum(part.shape[1] for part in parts)
    stride = (len(terminal) + len(going)) * width // _SAMPLE_CELLS + 1
    probes = probes[:: len(probes) // _PROBES + 1]
    others = np.concatenate([terminal[::stride], going[::stride]])
    ended = np.arange(len(others)) < len(terminal[::stride])
    ours, theirs = (
        np.nan_to_num(np.hstack([part[chosen] for part in parts])).astype(np.float64)
        for chosen in (probes, others)
    )
    beyond = (ours > theirs[~ended].max(0)) | (ours < theirs[~ended].min(0))
    if beyond.mean(0).max() > 0.8:
        return True
    spread = theirs.std(0) + 1e-30
    shares = []
    for probe, cells in zip(probes, ours, strict=True):
        distances = np.where(others == probe, np.inf, np.abs((theirs - cells) / spread).sum(1))
        shares.append(ended[distances == distances.min()].mean())
    return bool(np.mean(shares) > (1 + ended.mean()) / 2)


def find_resets(rows: Rows, usable: np.ndarray) -> np.ndarray:
    """The rows before jumps that come at a fixed period, or that all land in one place."""
    values, resets = rows.values["observations"], np.zeros(len(rows), dtype=bool)
    steps = usable[:-1] & usable[1:]
    sample = np.flatnonzero(steps[:_SAMPLE])
    if len(sample) < 50 or values.shape[1] > _MOST_COLUMNS:
        return resets
    moves = np.abs(values[sample + 1].astype(np.float64) - values[sample])
    low, middle, usual = np.quantile(moves, [0.1, 0.5, 0.9], axis=0)
    # A setpoint rests between its jumps, and the hour of the day always moves by as much.
    moving = (middle > 0) & (usual > 1.01 * low)
    if not moving.any():
        return resets
    spread = values[sample][:, moving].std(axis=0, dtype=np.float64)
    for block in blocks(len(steps), values.shape[1]):
        with np.errstate(invalid="ignore", over="ignore"):
            moved = np.abs(values[1:][block] - values[:-1][block])[:, moving]
        resets[block] = steps[block] & (moved > np.maximum(5 * usual[moving], spread)).any(axis=1)
    jumps = np.flatnonzero(resets)
    if len(jumps) < 4:
        return np.zeros_like(resets)
    period = np.gcd.reduce(jumps + 1)
    landings = values[jumps + 1][:, moving].std(axis=0, dtype=np.float64)
    if period >= 10 and len(jumps) * period > len(rows) / 5:
        resets[period - 1 : -1 : period] = True
    elif len(spread) < 2 or (landings > spread / 2).any():
        return np.zeros_like(resets)
    rows.notes.append(
        f"{counted(int(resets.sum()), 'reset')} inferred where the observation jumps (first after "
        f"row {rows.numbers[resets.argmax()]}). Episode ids would say so (data.columns.episode)."
    )
    return resets
