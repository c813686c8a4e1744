"""Each query: what was tried, what the log's model expected, and what it cost."""

from typing import Any

import numpy as np
import torch

from pgo2_lightning.evaluation.modelled import acting, roll_out
from pgo2_lightning.queries.evidence import Evidence, as_rows
from pgo2_lightning.runs.report.predictions import replay
from pgo2_lightning.runs.report.subject import Correction, Subject

_UNEXPECTED = 4.0  # times the model's held-out error
_FINEST = 0.01  # typical steps
_MOST_SHOWN = 3  # columns of each query


def queries(run: Subject) -> dict[str, Any]:
    told, columns, predictions = run.journal.queries, run.columns, _predictions(run)
    costs = {n: cost for part in run.campaigns for n, cost in given_up(run, part).items()}

    def named(observation: Any) -> dict[str, Any] | None:
        return None if run.images or observation is None else columns.named_observation(observation)

    rows = []
    for query in told:
        predicted, surprise = predictions.get(query.number, (None, None))
        measured = not (query.discarded or query.terminated)
        rows.append(
            {
                "query": query.number,
                "observation": named(query.observation),
                "action": columns.named_action(query.action),
                "predicted": named(predicted),
                "happened": named(query.next_observation if measured else None),
                "shown": [] if run.images else _shown(run, surprise),
                "reward": None if query.discarded else query.reward,
                "given_up": costs.get(query.number),
                "unexpected": surprise is not None and bool(surprise.max() > _UNEXPECTED),
                "suspect": query.number in run.diagnosis.suspects,
                "discarded": query.discarded,
                "terminated": query.terminated,
            }
        )
    return {
        "used": len(told),
        "budget": run.folder.budget(),
        "given_up": sum(costs.values()) if costs else run.diagnosis.cost,
        "costed": len(costs) or len(run.journal.sound),
        "rows": rows,
    }


def _predictions(run: Subject) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """By query: the next observation, and each column's miss over what is usual."""
    sound = Evidence(run.journal.sound).speaking if not run.images else []
    if not sound:
        return {}
    rows, model = as_rows(sound, run.units), run.modelling.model
    assert model is not None
    if run.modelling.has_ensemble:
        ensemble, layout = run.modelling.ensemble, run.logged.layout
        steps = layout.steps(rows)
        states = replay(run.logged, steps.contexts, steps.actions[None]).mean(0)[1]
        usual = ensemble.residuals[:, :-1].square().mean(0).sqrt() + _FINEST
        usual = usual + (steps.age[:, None] < layout.lags) * ensemble.unaided
        usual, known = (usual * layout.step) @ layout.expansion.abs(), [True] * len(sound)
    else:
        found = model.predict(rows.states, rows.actions)
        states, known = found.states, (found.spread == 0).all(1).tolist()
        usual = torch.tensor(1e-4)
    misses = (states[:, : rows.states.shape[1]] - rows.next_states).abs() / (usual + 1e-9)
    return {
        query.number: (predicted, miss * (not query.terminated))
        for query, predicted, miss, sure in zip(
            sound, run.observations(states), misses.numpy(), known, strict=True
        )
        if sure
    }


def _shown(run: Subject, surprise: np.ndarray | None) -> list[str]:
    """The user's columns that missed most, in the log's order."""
    names, book = run.columns.users_observation_names, run.columns.codebook
    if surprise is None:
        return list(names[:_MOST_SHOWN])
    if book:
        widths = [len(column.coded_names) for column in book.observations]
        surprise = np.maximum.reduceat(surprise, np.cumsum([0, *widths[:-1]]))
    return [names[place] for place in sorted(np.argsort(-surprise, kind="stable")[:_MOST_SHOWN])]


def given_up(run: Subject, correction: Correction) -> dict[int, float]:
    """The terms of `cost_of_queries`, by query. A rough model, or no reward, gives none."""
    corrected = correction.simulator
    if corrected.distrust >= 1 or not run.rewarded:
        return {}
    steps = corrected.asked
    first = torch.cat([torch.tensor([True]), steps.age[1:] == 0])
    episode = first.cumsum(0) - 1
    place = torch.arange(len(steps)) - first.nonzero()[episode, 0]
    noises = torch.zeros(int(place.max()) + 1, int(first.sum()), corrected.left.shape[1])
    noises[place, episode] = corrected.left
    starts = corrected.model.each(steps.contexts[first])
    rollout = roll_out(corrected, acting(run.offline, corrected), starts, noises[:, None, :, :-1])
    earned = (rollout.reached() * (rollout.rewards + corrected.unit * noises[..., -1])).mean(0)
    costs = (earned[place, episode] - steps.rewards).tolist()
    return dict(zip(correction.numbers, costs, strict=True))
