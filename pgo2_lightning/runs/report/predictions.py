"""The model against the rows that it was not fitted to, and its step responses."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning.data.episodes import episode_lengths
from pgo2_lightning.dynamics.fitting import MOST_ROWS
from pgo2_lightning.dynamics.held_out import held_out
from pgo2_lightning.dynamics.simulator import Simulator
from pgo2_lightning.runs.report.subject import Subject

_LONGEST, _SHORTEST = 40, 5  # steps
_VISIBLE = 0.05  # standard deviations
_STRETCHES, _STARTS = 200, 64
_MOST_STRETCHES, _MOST_COLUMNS, _MOST_ACTIONS = 3, 6, 4  # that are drawn


def model(run: Subject) -> dict[str, Any]:
    if run.modelling.table is not None:
        return _of_table(run)
    if not run.modelling.has_ensemble:
        return {"kind": None}
    responses = _step_responses(run)
    moved = np.max([np.abs(one["logged"]).max((0, 1)) for one in responses], 0)
    # The columns that the actions move most, for their spread, in the log's order.
    drawn = np.sort(np.argsort(-moved / run.units.spread.numpy(), kind="stable")[:_MOST_COLUMNS])
    return {
        "kind": "ensemble",
        "fitted_now": not run.folder.dynamics.exists(),
        "trusted": run.logged.distrust < 1,
        "columns": len(moved),
        "categories": any(column.values for column in run.columns.codebook.observations),
        "held_out": _held_out(run, drawn),
        "more_actions": len(responses[_MOST_ACTIONS:]),
        "responses": [
            {"action": one["action"], "from": one["from"], "size": one["size"]}
            | {"columns": [_response(run, one, column) for column in drawn]}
            for one in responses[:_MOST_ACTIONS]
        ],
    }


def _of_table(run: Subject) -> dict[str, Any]:
    table, held = run.modelling.table, held_out(len(run.log)).numpy()
    assert table is not None
    pairs = table.row_states * table.action_count + run.log.actions - run.log.actions.min()
    return {
        "kind": "table",
        "states": len(table.states),
        "tried": len(table.pairs) / (len(table.states) * table.action_count),
        "predicted": float(np.isin(pairs[held], pairs[~held]).mean()) if held.any() else None,
    }


def replay(simulator: Simulator, starts: Tensor, actions: Tensor) -> Tensor:
    """(members, steps + 1, rows, columns): contexts under those actions, with no noise."""
    each, trace = simulator.model.each, [simulator.model.each(starts)]
    for action in map(each, actions):
        change = simulator.bounded(trace[-1], simulator.change(trace[-1], action))
        trace.append(simulator.layout.advanced(trace[-1], action, change))
    return torch.stack(trace, 1)


def _held_out(run: Subject, drawn: np.ndarray) -> dict[str, Any] | None:
    """Stretches are evenly spaced through the log, and never chosen by how well they came out."""
    log, layout = run.log, run.logged.layout
    fitted = np.flatnonzero(np.arange(len(log)) // 1000 % (len(log) // MOST_ROWS + 1) == 0)
    steps = layout.steps(run.modelling.rows[torch.from_numpy(fitted)])
    usable = (held_out(len(steps)) & ~steps.terminated & (steps.age >= layout.lags)).numpy()
    follows = usable & np.roll(usable, 1) & (steps.age > 0).numpy()
    firsts = np.flatnonzero(usable & ~follows)
    if not len(firsts):
        return None
    lengths = np.flatnonzero(usable & ~np.append(follows[1:], False)) - firsts + 1
    length = min(int(np.quantile(lengths, 0.75)), _LONGEST)
    length = length if length >= _SHORTEST else 1
    firsts = firsts[lengths >= length] if length > 1 else np.flatnonzero(usable)
    places = _spaced(firsts, _STRETCHES) + np.arange(length)[:, None]
    predicted = run.observations(
        replay(run.logged, steps.contexts[places[0]], steps.actions[places])
    )
    predicted, rows = predicted.mean(0), fitted[places]
    real = np.concatenate([log.observations[rows[:1]], log.next_observations[rows]])
    # One step ahead, every row of those stretches can be used.
    every = places.ravel()
    ahead = run.observations(replay(run.logged, steps.contexts[every], steps.actions[every][None]))
    after = log.next_observations[fitted[every]]
    misses = {
        "next": _rms(ahead.mean(0)[1] - after),
        "next_unchanged": _rms(ahead[0, 0] - after),
        "end": _rms(predicted[-1] - real[-1]),
        "end_unchanged": _rms(real[0] - real[-1]),
    }
    numbers = rows[0] + 1 if log.source_rows is None else log.source_rows[rows[0]]
    shown = _spaced(np.arange(len(numbers)), _MOST_STRETCHES) if length > 1 else ()
    return {
        "length": length,
        "stretches": len(numbers),
        "misses": [
            {"name": name} | {key: float(miss[column]) for key, miss in misses.items()}
            for column, name in enumerate(run.names.observations)
        ],
        "columns": [
            {
                "name": run.names.observations[column],
                "stretches": [
                    {
                        "row": int(numbers[one]),
                        "measured": real[:, one, column].tolist(),
                        "predicted": predicted[:, one, column].tolist(),
                    }
                    for one in shown
                ],
                "measured": real[-1, :, column].tolist(),
                "predicted": predicted[-1, :, column].tolist(),
            }
            for column in drawn
        ],
    }


def _step_responses(run: Subject) -> list[dict[str, Any]]:
    """What holding one action adds to holding another: (members, steps, columns).

    It is the median over starts, since some run into the edge of what the model knows.
    """
    steps, units = run.logged.layout.steps(run.modelling.rows), run.units
    steps = steps[torch.from_numpy(_spaced(np.arange(len(steps)), _STARTS))]
    length = int(np.clip(episode_lengths(run.log).max(), _SHORTEST, _LONGEST))
    each, changes = torch.eye(units.action_size), list[tuple[Any, ...]]()
    if units.discrete:
        order = run.modelling.rows.actions.sum(0).argsort(descending=True, stable=True).tolist()
        for other in order[1:] or order:
            before, after = (each[one].expand_as(steps.actions) for one in (order[0], other))
            changes.append((other, run.names.actions[order[0]], None, before, after))
    else:
        for column, width in enumerate(units.action_range().tolist()):
            size = float(f"{width / 10:.1g}")
            push = each[column] * 2 * size / (width or 1)
            before = steps.actions.minimum(1 - push)
            changes.append((column, None, size, before, before + push))
    simulators = {"logged": run.logged} | ({"now": run.present.simulator} if run.present else {})

    def held(simulator: Simulator, actions: Tensor) -> np.ndarray:
        trace = replay(simulator, steps.contexts, actions.expand(length, -1, -1))
        return run.observations(trace).astype(float)

    return [
        {"action": run.names.actions[action], "from": usual, "size": size}
        | {
            key: np.median(held(one, after) - held(one, before), 2)
            for key, one in simulators.items()
        }
        for action, usual, size, before, after in changes
    ]


def _response(run: Subject, response: dict[str, Any], column: int) -> dict[str, Any]:
    """The band spans the members."""
    curves = {key: response[key][..., column] for key in ("logged", "now") if key in response}
    agreed = max(max(x.min(0).max(), -x.max(0).min()) for x in curves.values())
    return {
        "name": run.names.observations[column],
        "moves": bool(agreed > _VISIBLE * float(run.units.spread[column])),
        "curves": {
            key: {"mean": x.mean(0).tolist(), "low": x.min(0).tolist(), "high": x.max(0).tolist()}
            for key, x in curves.items()
        },
    }


def _spaced(values: np.ndarray, most: int) -> np.ndarray:
    count = min(most, len(values))
    return values[((np.arange(count) + 0.5) * len(values) / count).astype(int)]


def _rms(errors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(errors, dtype=float).mean(0))
