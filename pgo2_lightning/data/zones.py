"""Local times, whose clocks are put forward and back, as times that only run on."""

from zoneinfo import ZoneInfo

import numpy as np

from pgo2_lightning.errors import UserError

_JUMP = 300  # seconds; readings of different tags may be out of order by less


def to_utc(times: np.ndarray, zone: str) -> np.ndarray:
    """Seconds on the zone's clocks, in the file's order. One that they never showed is NaN."""
    import pandas as pd

    try:
        known = ZoneInfo(zone)
    except (LookupError, ValueError, OSError) as error:
        raise UserError(f"data.timezone must be a name such as Europe/Berlin: {zone!r}.") from error
    minutes = np.floor(times / 60) * 60
    shown = pd.DatetimeIndex(pd.to_datetime(minutes, unit="s", errors="coerce"))
    epoch = pd.Timestamp(0, tz="UTC")
    summer, winter = (
        (shown.tz_localize(known, ambiguous=np.full(len(times), dst), nonexistent="NaT") - epoch)
        .total_seconds()
        .to_numpy(float)
        for dst in (True, False)
    )
    early, late = np.minimum(summer, winter), np.maximum(summer, winter)
    # An hour that came twice: the file's order says which pass a row belongs to.
    twice = np.flatnonzero(early < late)
    falling = np.nansum(np.sign(np.diff(times))) < 0
    for run in np.split(twice, np.flatnonzero(np.diff(twice) > 1) + 1):
        run = run[::-1] if falling else run
        steps = np.diff(times[run])
        turns = np.flatnonzero(steps < -_JUMP if steps.any() else steps == 0)
        if len(turns):
            second = run[turns[len(turns) // 2] + 1 :]
            early[second] = late[second]
    return early + (times - minutes)
