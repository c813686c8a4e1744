import pytest
import torch

from pgo2_lightning.queries.adam import PlainAdam


@pytest.mark.parametrize("fused", [True, False])
def test_it_takes_exactly_torchs_steps_across_a_save_and_a_load(fused):
    start = torch.randn(5, generator=torch.Generator().manual_seed(0))
    ours, theirs, unused = (start.clone().requires_grad_() for _ in range(3))
    plain = PlainAdam([ours, unused], 0.1, fused)
    reference = torch.optim.Adam([theirs], lr=0.1, fused=fused)
    for _ in range(6):
        for optimizer, point in ((plain, ours), (reference, theirs)):
            optimizer.zero_grad()
            point.pow(4).sum().backward()
            optimizer.step()
        saved, plain = plain.state_dict(), PlainAdam([ours, unused], 0.1, fused)
        plain.load_state_dict(saved)
    assert torch.equal(ours, theirs)
    assert not torch.equal(ours, start)
    assert torch.equal(unused, start)
