"""Transitions with their history, as a dynamics model reads them."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pgo2_lightning.policies.batch import Batch

_SMALLEST_STEP = 1e-3  # standard deviations
_REDUNDANT = 2e-3  # the share of a column's variance that the modelled ones may leave unexplained
_ROWS = 20_000


@dataclass(frozen=True)
class Steps:
    contexts: Tensor
    actions: Tensor
    changes: Tensor  # meaningless where `terminated`
    rewards: Tensor
    terminated: Tensor
    age: Tensor  # how many consecutive rows come before each

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: Tensor | slice) -> "Steps":
        return Steps(*(column[rows] for column in vars(self).values()))


class Layout(nn.Module):
    """A *context* is the state, then each of the last `lags` changes with its action.

    A *change* covers the modelled columns, each in *typical steps*: over its root-mean-square
    change in the log. Any other column is a linear function of those, and moves with them.
    """

    columns: Tensor
    expansion: Tensor  # from a move of the modelled columns to one of all
    step: Tensor  # in standard deviations
    usual_action: Tensor

    def __init__(self, states: int, modelled: int, actions: int, lags: int) -> None:
        super().__init__()
        self.states, self.modelled, self.actions, self.lags = states, modelled, actions, lags
        self.history = lags * (modelled + actions)
        self.register_buffer("columns", torch.arange(modelled))
        self.register_buffer("expansion", torch.eye(modelled, states))
        self.register_buffer("step", torch.ones(modelled))
        self.register_buffer("usual_action", torch.zeros(actions))

    @classmethod
    def fit(cls, log: Batch, lags: int) -> "Layout":
        states = log.states[:: len(log) // _ROWS + 1].double()
        columns = _spanning_columns(states)
        layout = cls(states.shape[1], len(columns), log.actions.shape[1], lags)
        if len(columns) < states.shape[1]:
            layout.columns = columns
            layout.expansion = (torch.linalg.pinv(states[:, columns]) @ states).float()
        changes = layout.read(log.next_states - log.states)[~log.terminated]
        layout.step = changes.square().mean(0).sqrt().nan_to_num(1.0).clamp(min=_SMALLEST_STEP)
        layout.usual_action = log.actions.mean(0)
        return layout

    def read(self, contexts: Tensor) -> Tensor:
        """The modelled columns of states, or of contexts."""
        if self.modelled == self.states:
            return contexts[..., : self.states]
        return contexts[..., self.columns]

    def deepened(self, lags: int) -> "Layout":
        """With at least that many lags. Its contexts begin with this one's."""
        deeper = copy.copy(self)
        deeper.lags = max(lags, self.lags)
        deeper.history = deeper.lags * (self.modelled + self.actions)
        return deeper

    def cut(self, contexts: Tensor) -> Tensor:
        """Less any history beyond its own."""
        return contexts[..., : self.states + self.history]

    def last_actions(self, contexts: Tensor) -> Tensor:
        if not self.lags:
            return self.usual_action.expand(*contexts.shape[:-1], -1)
        return contexts.narrow(-1, self.states + self.modelled, self.actions)

    def inputs(self, contexts: Tensor) -> Tensor:
        """The modelled columns, and the history."""
        contexts = self.cut(contexts)
        if self.modelled == self.states:
            return contexts
        return torch.cat([self.read(contexts), contexts[..., self.states :]], -1)

    def at_rest(self, states: Tensor) -> Tensor:
        """Contexts with no known history: nothing has moved, under the log's mean action."""
        past = torch.cat([torch.zeros_like(self.step), self.usual_action]).repeat(self.lags)
        return torch.cat([states, past.expand(*states.shape[:-1], -1)], -1)

    def advanced(self, contexts: Tensor, actions: Tensor, changes: Tensor) -> Tensor:
        states = contexts[..., : self.states] + changes @ (self.step[:, None] * self.expansion)
        if not self.lags:
            return states
        longer = torch.cat([states, changes, actions, contexts[..., self.states :]], -1)
        return longer[..., : contexts.shape[-1]]

    def steps(self, rows: Batch) -> Steps:
        changes, age = self.read(rows.next_states - rows.states) / self.step, self._ages(rows)
        contexts, done = self.at_rest(rows.states), torch.cat([changes, rows.actions], 1)
        for lag, part in enumerate(contexts[:, self.states :].split(done.shape[1], 1), 1):
            if self.lags:
                part[age >= lag] = done.roll(lag, 0)[age >= lag]
        return Steps(contexts, rows.actions, changes, rows.rewards, rows.terminated, age)

    def _ages(self, rows: Batch) -> Tensor:
        """A row follows the last if it begins within half a typical step of where that ended."""
        gaps = self.read(rows.states - rows.next_states.roll(1, 0)) / self.step
        follows = (gaps.square().mean(1) < 0.25) & ~rows.terminated.roll(1)
        places = torch.arange(len(rows))
        return places - torch.where(follows, 0, places).cummax(0).values


def _spanning_columns(states: Tensor) -> Tensor:
    """Every column, unless half of them or fewer determine the rest, by pivoted Cholesky.

    With many sensors on a few quantities, a fit to all of them has huge weights that cancel only
    on the log, and its rollouts explode.
    """
    left, chosen = states.T @ states / len(states), []
    varying = int((left.diagonal() > _REDUNDANT).sum())
    while left.diagonal().max() > _REDUNDANT:
        # The column that explains most of the others.
        merit = left.square().sum(0) / left.diagonal().clamp(min=_REDUNDANT)
        chosen.append(int((merit * (left.diagonal() > _REDUNDANT)).argmax()))
        left = left - left[chosen[-1]].outer(left[chosen[-1]]) / left[chosen[-1], chosen[-1]]
    fewer = 0 < 2 * len(chosen) <= varying
    return torch.tensor(sorted(chosen)) if fewer else torch.arange(states.shape[1])
