"""Terminal flags that only mark a time limit."""

import numpy as np

from pgo2_lightning.data.rows import Rows, counted

_PROBES, _SAMPLE_CELLS = 100, 2**20


def find_time_limits(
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
