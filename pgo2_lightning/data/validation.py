"""Finding the cells that cannot be learnt from, and saying where they are."""

from dataclasses import replace

import numpy as np

from pgo2_lightning.data.columns import FLAGS, listing
from pgo2_lightning.data.rows import Rows, blocks, counted
from pgo2_lightning.data.spaces import ActionSpace, BoxActions, DiscreteActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError


def conform_actions(log: Transitions, space: ActionSpace) -> Transitions:
    """The log with float32 (N, A) actions for a box, or int64 (N,) for a discrete space."""
    source = log.source or "The log"
    actions = log.actions[:, None] if log.actions.ndim == 1 else log.actions
    names = log.action_names or tuple(f"action_{index}" for index in range(actions.shape[1]))
    check_width(source, names, space)
    for block in blocks(*actions.shape):
        for index, column in np.argwhere(_outside(actions[block], space))[:1]:
            row = block.start + index
            fault = _outside_reason(actions[row, column], column, space)
            raise UserError(
                f"{source}, row {log.row_number(row)}, column {names[column]!r}: {fault}."
            )
    if isinstance(space, DiscreteActions):
        return replace(log, actions=actions[:, 0].astype(np.int64, copy=False))
    low, high = np.array([space.low, space.high], dtype=np.float32)
    return replace(log, actions=np.clip(actions.astype(np.float32, copy=False), low, high))


def check_width(source: str, names: tuple[str, ...], space: ActionSpace) -> None:
    width = len(space.low) if isinstance(space, BoxActions) else 1
    if len(names) != width:
        raise UserError(
            f"{source} has {counted(len(names), 'action column')} ({listing(names)}), but the "
            f"task's action has {width}. Name the columns with data.columns.actions=[NAME,NAME], "
            "or give task.action_low and task.action_high one number for each."
        )


def screen_rows(
    rows: Rows, closing: np.ndarray, space: ActionSpace | None, drop: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The bad rows, and those of them that cannot even serve as the outcome of the row before."""
    by_part = _find_bad_rows(rows, closing, space)
    bad = np.logical_or.reduce(list(by_part.values()))
    if bad.any():
        count = counted(int(bad.sum()), "bad row")
        first = int(np.flatnonzero(bad)[rows.numbers[bad].argmin()])
        fault = _describe_bad_row(rows, first, by_part, space)
        empty = np.any([np.isnan(rows.values[p]).any(1) for p in ("observations", "actions")], 0)
        if rows.times is not None and empty.mean() > 0.4 and not drop:
            raise UserError(
                f"{rows.source}, {fault}, as in {empty.mean():.0%} of rows. If the columns are "
                "logged at different rates, give a step's length, as in data.resample=1min. "
                "Otherwise leave such rows out with data.drop_bad_rows=true."
            )
        if len(rows) > 1 and (bad | closing).all():
            raise UserError(
                f"{rows.source}, {fault}. Every row is bad: check the bounds, and whether "
                "data.columns.observations, actions and reward name the columns that you mean."
            )
        if not drop:
            raise UserError(
                f"{rows.source}, {fault}. The log has {count}: correct the log, or leave bad rows "
                "out with data.drop_bad_rows=true."
            )
        rows.notes.append(f"Dropped {count} of {len(rows):,}. The first is {fault}.")
    placing = [by_part[part] for part in ("observations", "episode", *FLAGS) if part in by_part]
    return bad, np.logical_or.reduce(placing)


def _find_bad_rows(
    rows: Rows, closing: np.ndarray, space: ActionSpace | None
) -> dict[str, np.ndarray]:
    """For each part, the rows with a bad cell in it. A closing row needs only an observation."""
    bad = {}
    for part, values in rows.values.items():
        bad[part] = np.zeros(len(rows), dtype=bool)
        for block in blocks(*values.shape):
            cells = _bad_cells(values[block], part, space)
            if cells.any():
                bad[part][block] = cells.any(axis=1)
        if part == "observations":
            continue
        suspects = np.flatnonzero(bad[part])
        empty = suspects[np.isnan(values[suspects]).all(axis=1)]
        if part in FLAGS and not (values == 0).any():
            bad[part][empty] = False  # a column in which only the true cells were filled in
        elif part == "next_observations":
            bad[part][empty] = ~(closing | rows.flag("terminated"))[empty]
        else:
            bad[part][empty] = ~closing[empty]
    if rows.episodes is not None:
        bad["episode"] = rows.episodes < 0
    return bad


def _describe_bad_row(
    rows: Rows, index: int, bad: dict[str, np.ndarray], space: ActionSpace | None
) -> str:
    number = int(rows.numbers[index])
    place = f"row {number}" + (f" ({rows.locate(number)})" if rows.locate else "")
    if (number, "") in rows.unreadable:
        return f"{place}: {rows.unreadable[number, '']}"
    part = next(part for part, mask in bad.items() if mask[index])
    if part == "episode":
        return f"{place}, column {rows.names[part][0]!r}: the episode id is missing"
    cells = rows.values[part][index]
    column = int(_bad_cells(cells[None], part, space).argmax())
    name, value = rows.names[part][column], cells[column]
    if (number, name) in rows.unreadable:
        fault = rows.unreadable[number, name]
    elif np.isnan(value):
        fault = "the value is missing or NaN"
    elif np.isinf(value):
        fault = "the value is infinite, or too large for float32"
    elif part == "actions" and space is not None:
        fault = _outside_reason(value, column, space)
    else:
        fault = f"{value:.7g} is not a flag (0 or 1, TRUE or FALSE)"
    return f"{place}, column {name!r}: {fault}"


def _bad_cells(values: np.ndarray, part: str, space: ActionSpace | None) -> np.ndarray:
    if part in FLAGS:
        return (values != 0) & (values != 1)
    if part == "actions" and space is not None:
        return _outside(values, space)
    return ~np.isfinite(values)


def _outside(actions: np.ndarray, space: ActionSpace) -> np.ndarray:
    if isinstance(space, DiscreteActions):
        known = (actions >= space.start) & (actions < space.start + space.count)
        return ~(known & (actions == np.round(actions)))
    low, high = np.array([space.low, space.high])
    # An action on a bound may have been rounded to float32 on one side and not on the other.
    slack = 4 * np.finfo(np.float32).eps * np.maximum(np.abs(low), np.abs(high))
    return ~((actions >= low - slack) & (actions <= high + slack))


def _outside_reason(value: float, column: int, space: ActionSpace) -> str:
    if isinstance(space, DiscreteActions):
        return (
            f"the action {value:.7g} is not a whole number from {space.start} to "
            f"{space.start + space.count - 1} (task.action_count)"
        )
    return (
        f"the action {value:.7g} is outside its bounds, {space.low[column]:.7g} to "
        f"{space.high[column]:.7g} (task.action_low and task.action_high)"
    )
