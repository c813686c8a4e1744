"""An objective on a box as one stack of layers, for an exported policy.

There the cost is the number of operations, whatever their size. Each state gets matrices of its
own, which would be too large for a training batch.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from pgo2_lightning.networks.concave import ActionObjective, Layer, outside


class FoldedObjective:
    """A layer is the parts' own, side by side. No tensors share memory, as a loop requires."""

    def __init__(self, objective: ActionObjective) -> None:
        parts = objective.q.parts
        # For each layer, with the gates multiplied in: (states, inputs, units).
        self.from_action, self.biases, self.from_hidden = [], [], []
        for depth, layers in enumerate(zip(*(part.layers for part in parts), strict=True)):
            own = [outside(layer.action_gate).mT * layer.action_weight.T for layer in layers]
            biases = [
                outside(layer.bias) - (0 if part.centre is None else part.centre @ matrix)
                for part, layer, matrix in zip(parts, layers, own, strict=True)
            ]
            self.from_action.append(torch.cat(own, -1))
            self.biases.append(torch.cat(biases, -1))
            if depth:
                self.from_hidden.append(_block_diagonal(layers))
        for tensors in (self.from_action, self.biases, self.from_hidden):
            tensors[-1] = -tensors[-1].sum(-1, keepdim=True)  # Q, from the parts' last units
        self.to_action = [matrix.mT.clone() for matrix in self.from_action]
        self.to_hidden = [matrix.mT.clone() for matrix in self.from_hidden]
        self.prior, self.pull = objective.prior.clone(), objective.pull.clone()

    def value_and_gradient(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        totals = [actions @ self.from_action[0] + self.biases[0]]
        for depth, hidden in enumerate(self.from_hidden, 1):
            passed = softplus(totals[-1]) @ hidden
            totals.append(actions @ self.from_action[depth] + self.biases[depth] + passed)
        offset = actions - self.prior
        pulled = self.pull * offset
        gradient, upstream = self.to_action[-1] - pulled - pulled, self.to_hidden[-1]
        for depth in reversed(range(len(self.from_hidden))):
            upstream = upstream * totals[depth].sigmoid()
            gradient = gradient + upstream @ self.to_action[depth]
            if depth:
                upstream = upstream @ self.to_hidden[depth - 1]
        return totals[-1][..., 0] - (pulled * offset).sum(-1), gradient


def _block_diagonal(layers: Sequence[Layer]) -> Tensor:
    blocks = []
    for place, layer in enumerate(layers):
        assert layer.hidden_gate is not None and layer.hidden_weight is not None
        units = len(layer.hidden_weight)
        margins = place * units, (len(layers) - 1 - place) * units
        blocks.append(pad(outside(layer.hidden_gate).mT * layer.hidden_weight.T, margins))
    return torch.cat(blocks, 1)
