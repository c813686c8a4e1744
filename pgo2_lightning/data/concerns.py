"""What looks wrong in a log that can be read. `inspect` reports it all; training refuses some."""

from collections.abc import Iterator

import numpy as np

from pgo2_lightning.data.columns import listing
from pgo2_lightning.data.config import ColumnsConfig
from pgo2_lightning.data.episodes import episode_lengths
from pgo2_lightning.data.rows import blocks, counted
from pgo2_lightning.data.spaces import ActionSpace, BoxActions, DiscreteActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError

_FEW_TRANSITIONS = 500
_LOW_COVERAGE = 0.1
_SAMPLE_CELLS = 2**21
_ROWS = 10_000
_RUNS_ON = (
    "The observation of every terminal row is repeated on the next, so the system seems to run "
    "on. If the flags only mark segments, as D4RL's maze generator's do, set "
    "data.columns.truncated=terminals (or your flag's name); if they are real ends, name their "
    "column with data.columns.terminated=NAME."
)


def refuse_doubtful(log: Transitions, space: ActionSpace, settings: ColumnsConfig) -> None:
    """Faults that only the log's owner can settle. Naming a part's columns is their word."""
    for finding, certain in _useless_columns(log) if settings.observations is None else ():
        if certain:
            raise UserError(
                f"{log.source}: {finding} List the columns to learn from, with or without those, "
                "in data.columns.observations=[NAME,NAME]."
            )
    if settings.terminated is None and _runs_on(log):
        raise UserError(f"{log.source}: {_RUNS_ON}")
    if isinstance(space, BoxActions) and ".xls" in log.source.lower():
        fractions = (np.abs(log.actions).max(axis=0) <= 1) & (log.actions % 1).any(axis=0)
        for index in np.flatnonzero(fractions & np.equal(space.high, 100))[:1]:
            raise UserError(
                f"{log.source}: {log.action_names[index]!r} never passes 1, and its bound is 100. "
                "A cell that Excel shows as 45% holds 0.45: give its bounds as fractions too, or "
                "save the sheet as CSV, which keeps what is shown."
            )


def find_concerns(log: Transitions, space: ActionSpace, coverage: float) -> list[str]:
    found = [*_little_to_learn(log, coverage), *_untried_actions(log, space), *doubtful_ends(log)]
    if len(log.observations.shape) == 2:  # columns, and not images
        found += [*_unmarked_resets(log), *_idle_columns(log)]
        found += _outliers(log, log.observations, log.observation_names)
    return [*found, *_outliers(log, log.rewards[:, None], ("reward",))]


def _little_to_learn(log: Transitions, coverage: float) -> Iterator[str]:
    if len(log) < _FEW_TRANSITIONS:
        yield f"The log is small: {counted(len(log), 'transition')}."
    reward = log.rewards[0]
    # A constant reward still ranks policies if some of them end the episode sooner.
    endings_count = reward != 0 and log.terminated.any() and not log.terminated.all()
    if (log.rewards == reward).all() and not endings_count:
        yield f"Every reward is {reward:.7g}, so no action looks better than another."
    if coverage < _LOW_COVERAGE:
        yield (
            f"The action hardly varies at a given state (coverage {coverage:.2f}), so the log "
            "says little about what another action would do."
        )


def _untried_actions(log: Transitions, space: ActionSpace) -> Iterator[str]:
    if isinstance(space, DiscreteActions):
        used = np.unique(log.actions)
        if len(used) < space.count:
            first = space.start + np.arange(min(space.count, len(used) + 10))
            shown = np.setdiff1d(first, used)[:10].tolist()
            more = ", ..." if space.count - len(used) > len(shown) else ""
            yield f"Actions that the log never uses: {', '.join(map(str, shown))}{more}."
        return
    columns = log.actions.reshape(len(log), -1).T
    for name, column, low, high in zip(
        log.action_names, columns, space.low, space.high, strict=True
    ):
        least, most = float(column.min()), float(column.max())
        if least == most:
            yield f"Action {name!r} is always {least:.7g}, so its effect cannot be learnt."
        elif most - least < (high - low) / 2:
            yield (
                f"Action {name!r} only spans {least:.7g} to {most:.7g}, under half of its bounds, "
                f"{low:.7g} to {high:.7g}."
            )


def doubtful_ends(log: Transitions) -> Iterator[str]:
    lengths = episode_lengths(log)
    terminal = log.terminated[np.cumsum(lengths) - 1]
    longest = int(lengths.max())
    at_limit = int((terminal & (lengths == longest)).sum())
    if longest > 1 and at_limit >= 3 and at_limit >= 0.2 * len(lengths):
        yield (
            f"{counted(at_limit, 'episode')} terminate at exactly step {longest:,}, and none runs "
            "longer. A time limit is not a terminal: flag it in a column called truncated, or, if "
            "every flag is a time limit, name that column with data.columns.truncated=NAME."
        )
    if _runs_on(log):
        yield _RUNS_ON
    if len(lengths) > 10 and np.median(lengths) == 1 and terminal.mean() < 0.5:
        yield (
            "Most rows are not followed by their next observation, as in a shuffled log. They can "
            "be learnt from, but episodes and returns here mean little."
        )
    elif not terminal.any() and len(np.unique(lengths[:-1])) > 3:
        yield (
            "Episodes differ in length, yet none is terminal. If some ended because nothing more "
            "could happen, flag their last row in a column called terminated."
        )


def _unmarked_resets(log: Transitions) -> Iterator[str]:
    if len(log) < 50 or (log.terminated | log.truncated)[:-1].any():
        return
    spread = _sample(log.observations).std(axis=0, dtype=np.float64)
    spread[spread == 0] = np.inf
    moves = np.concatenate(
        [
            np.linalg.norm(
                log.next_observations[block] / spread - log.observations[block] / spread, axis=1
            )
            for block in blocks(*log.observations.shape)
        ]
    )
    jumps = np.flatnonzero(moves > max(1.0, 5 * np.quantile(moves, 0.9)))
    if len(jumps):
        yield (
            f"The observation jumps after {counted(len(jumps), 'row')} (first after row "
            f"{log.row_number(jumps[0])}), far more than in a usual step. If the system was reset "
            "there, add a column called episode."
        )


def _idle_columns(log: Transitions) -> Iterator[str]:
    names, values = np.array(log.observation_names), log.observations
    if (constant := values.min(axis=0) == values.max(axis=0)).any() and len(log) > 1:
        yield f"Constant, and so of no use to the policy: {listing(names[constant].tolist())}."
    yield from (finding for finding, _ in _useless_columns(log))


def _useless_columns(log: Transitions) -> Iterator[tuple[str, bool]]:
    """Each finding, and whether it is beyond doubt."""
    names = np.array(log.observation_names)
    if len(log) < 50 or log.observations.shape[1:] != names.shape:
        return
    values = log.observations[: min(_ROWS, 50 + 4 * _SAMPLE_CELLS // len(names))].astype(float)
    steps, size, span = np.diff(values, axis=0), np.abs(values).max(axis=0), np.ptp(values, axis=0)
    grain = np.spacing(size.astype(np.float32))
    exact = (size < 2**24) & (values == values.round()).all(axis=0)
    if (coarse := (span > 0) & (span < 100 * grain) & ~exact).any():
        found = listing(names[coarse].tolist())
        finding = f"Too large for their spread to survive float32: {found}. Subtract a constant."
        yield finding, bool((size[coarse] > 1e4).any())
    if (rising := (steps > 0).all(axis=0)).any():
        even = (np.abs(steps - np.median(steps, axis=0)) <= 2 * grain).mean(axis=0) > 0.9
        found = listing(names[rising].tolist())
        finding = f"Always rising, like a clock or a row count: {found}. No value will recur."
        yield finding, bool(even[rising].any())


def _runs_on(log: Transitions) -> bool:
    ends = np.flatnonzero(log.terminated[:-1])[:_ROWS]
    if len(ends) < 3 or log.terminated.all() or len(log.observations.shape) != 2:
        return False
    lasts = log.observations[ends]
    # A few states that recur may repeat by chance.
    return bool((lasts == log.observations[ends + 1]).all()) and len(np.unique(lasts, axis=0)) > 2


def _outliers(log: Transitions, values: np.ndarray, names: tuple[str, ...]) -> Iterator[str]:
    """Values such as -9999, which a logger writes for a failed sensor."""
    low, high = np.quantile(_sample(values), [0.02, 0.98], axis=0, method="nearest").astype(float)
    floor, ceiling = low - 50 * (high - low), high + 50 * (high - low)
    stray = (high > low) & ((values.min(axis=0) < floor) | (values.max(axis=0) > ceiling))
    for column in np.flatnonzero(stray)[:5]:
        cells = values[:, column]
        rows = np.flatnonzero((cells < floor[column]) | (cells > ceiling[column]))
        yield (
            f"{names[column]!r} is {cells[rows[0]]:.7g} in row {log.row_number(rows[0])}, but "
            f"usually {low[column]:.4g} to {high[column]:.4g}. It is that far out in "
            f"{counted(len(rows), 'row')}."
        )


def _sample(values: np.ndarray) -> np.ndarray:
    return values[:: max(1, min(values.size // _SAMPLE_CELLS, len(values) // 100))]
