import pytest
import torch

from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.units import Units


@pytest.fixture(scope="session")
def untrained():
    def make(log, space, **shapes):
        torch.manual_seed(0)
        model = ModelConfig(width=16, metric_width=16, convex_width=8, **shapes)
        return ConcavePolicy(Units.fit(log, space, 0.9), model, 5).requires_grad_(False)

    return make
