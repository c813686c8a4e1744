"""A recorded step against the same step run as Python."""

import pytest
import torch

from pgo2_lightning.cpu_graphs import CpuGraphed
from pgo2_lightning.dynamics.networks import step_at


def descent(wrap):
    torch.manual_seed(0)
    layer, generator, ran = torch.nn.Linear(3, 2), torch.Generator().manual_seed(1), []
    adam = torch.optim.Adam(layer.parameters(), fused=True)

    @wrap
    def step(rows, rate):
        ran.append(1)
        noise = torch.randn(5, 2, generator=generator)
        return {"loss": step_at(adam, (layer(rows).relu() - noise).square().mean(), rate)}

    losses = [step(torch.randn(5, 3), 0.1 / count)["loss"] for count in range(1, 9)]
    return [*losses, *layer.parameters()], len(ran)


def test_new_rows_rates_and_noise_give_the_same_bits_with_no_python():
    (plain, plain_calls), (graphed, calls) = descent(lambda work: work), descent(CpuGraphed)
    torch.testing.assert_close(graphed, plain, atol=0, rtol=0)
    assert (plain_calls, calls) == (8, 2)


@pytest.mark.parametrize(
    "work",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x * float(x[0]),
        lambda x: x + len(x[x > 0]),
        lambda x: x + len(x.relu().nonzero()),
        lambda x: x + torch.equal(x, x.abs()),
    ],
)
def test_work_that_reads_its_values_still_gets_them(work):
    graphed = CpuGraphed(work)
    for values in ([1.0, 2], [3.0, 4], [-5.0, 1], [-1.0, -2]):
        assert torch.equal(graphed(torch.tensor(values)), work(torch.tensor(values)))


def test_an_input_of_another_shape_is_not_given_the_recorded_one():
    graphed = CpuGraphed(lambda x: x.sum() / len(x))
    assert [float(graphed(torch.ones(size))) for size in (2, 2, 2, 5)] == [1] * 4


def test_two_inputs_that_were_once_the_same_tensor_may_differ():
    graphed, one = CpuGraphed(torch.sub), torch.ones(())
    assert [float(graphed(x, one)) for x in (one, one, 3 * one)] == [0, 0, 2]


def test_a_result_outlives_the_next_call_and_may_meet_autograd():
    graphed, weight = CpuGraphed(lambda x: x + 1), torch.ones((), requires_grad=True)
    results = [graphed(torch.tensor(float(count))) for count in range(4)]
    sum(weight * result for result in results).backward()
    assert weight.grad == 1 + 2 + 3 + 4
