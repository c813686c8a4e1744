"""A log's table behind the interface of every model."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning.data.table import LogTable
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.dynamics.held_out import held_out
from pgo2_lightning.dynamics.model import Prediction
from pgo2_lightning.dynamics.table import END, StateGraph
from pgo2_lightning.policies.units import Units


class TableModel:
    """A known step is certain. Any other makes its modal move, or stays, give or take a step."""

    def __init__(self, log: Transitions, table: LogTable, units: Units, horizon: int) -> None:
        self.log, self.table, self.units, self.horizon = log, table, units, horizon
        self.graph = StateGraph(table, guess=True)

    def predict(self, states: Tensor, actions: Tensor) -> Prediction:
        graph, units, rows = self.graph, self.units, []
        observations = (states * units.spread + units.mean).numpy()
        step = np.abs(self.log.next_observations - self.log.observations).mean(0)
        for state, action in zip(observations, actions.argmax(1).tolist(), strict=True):
            edge = -1 if (node := graph.find(state)) is None else node, action
            if (successor := graph.successors.get(edge)) is not None:
                after = state if successor == END else graph.states[successor]
                rows.append((after, graph.rewards[edge], successor == END, 0 * step))
            else:
                guess = graph.guess(state, action)
                rows.append((state if guess is None else guess, self.log.rewards.mean(), 0, step))
        columns = (np.array(column, dtype=np.float32) for column in zip(*rows, strict=True))
        following, rewards, endings, spread = map(torch.from_numpy, columns)
        return Prediction(units.state(following), rewards, endings, spread / units.spread)

    @cached_property
    def errors(self) -> dict[str, Any]:
        """Only a step that the other rows lack can be missed. It is then taken to stay put."""
        table, log = self.table, self.log
        held = held_out(len(log)).numpy()
        actions = log.actions - log.actions.min()
        known = np.full((len(table.states), table.action_count), -1)
        taught = ~held & ~log.terminated
        known[table.row_states[taught], actions[taught]] = table.row_successors[taught]
        states = self.units.state(torch.tensor(table.states)).numpy()
        follows = np.append(table.row_successors[:-1] == table.row_states[1:], False)
        rows = np.flatnonzero(held & ~log.terminated)
        first, places, errors = table.row_states[rows], table.row_states[rows], list[Any]()
        while len(rows) and len(errors) < self.horizon:
            places = np.where((after := known[places, actions[rows]]) < 0, places, after)
            real = states[table.row_successors[rows]]
            errors.append([np.sqrt(np.square(states[p] - real).mean()) for p in (places, first)])
            going = follows[rows] & ~np.append(log.terminated, True)[rows + 1]
            rows, places, first = rows[going] + 1, places[going], first[going]
        errors = errors or [[0.0, 0.0]]
        return {
            "history": 0,
            "error_1": float(errors[0][0]),
            "error_reward": table.reward_noise,
            "horizon": len(errors),
            "error_horizon": float(errors[-1][0]),
            "error_no_change": float(errors[-1][1]),
            "misfit": 0.0,
        }
