"""What a GPU needs of an update: as far as a CPU can show it, and on one if there is one."""

import sys
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from lightning import Callback
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from pgo2_lightning import load_policy
from pgo2_lightning.algorithms import base, cuda_graphs
from pgo2_lightning.algorithms.registry import ALGORITHMS
from pgo2_lightning.cpu_graphs import CpuGraphed
from pgo2_lightning.datamodules.offline import Minibatch
from pgo2_lightning.datamodules.spec import Spec
from pgo2_lightning.policies.batch import ImageBuffer
from pgo2_lightning.policies.images import Images
from pgo2_lightning.runs import run
from pgo2_lightning.runs.compose import compose, parse
from pgo2_lightning.runs.methods import make_algorithm
from pgo2_lightning.seeding import Noise, stream
from pgo2_lightning.tasks.config import TaskConfig

DEEP = [name for name in ALGORITHMS if name not in ("dagger", "lspi", "vi_lcb", "q_lcb")]
CASES = [
    *(f"task=lab_tasks.Dial algo={name}" for name in DEEP),
    *(f"task=lab_tasks.Chain algo={name}" for name in DEEP if ALGORITHMS[name].discrete),
    "task=lab_tasks.Dial algo.backup=in_sample",
    "task=lab_tasks.Dial algo.backup=in_sample model.dueling=false",
    "task=lab_tasks.Chain algo.backup=in_sample",
    "task=lab_tasks.Dial algo=cql algo.cql.gap=5",
    "task=lab_tasks.Dial algo=cql offline.precision=bf16",
    "task=lab_tasks.Dial algo=td3bc model.width=256 offline.batch_size=128",  # by oneDNN, on AMD
    "task=lab_tasks.Chain algo.backup=max algo.pull=1",
    *(f"task=lab_tasks.Pictures algo={name}" for name in ("cql", "ploff", "pgo2_paper")),
    "task=lab_tasks.Pictures algo.backup=in_sample",
    "task=lab_tasks.Chain algo.backup=in_sample algo.value_steps=12 algo.weight_decay=5",
]
SETTINGS = """online.queries=0 offline.steps=16 offline.cosine_decay=true algo.copy_every=3
algo.bear.warm_up=0.4 evaluation.max_starts=1 offline.precision=fp32""".split()  # noqa: SIM905


class Recording(TorchDispatchMode):
    """Stands in for a CUDA graph: the same kernels on the same memory, and no Python."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.kernels, self.just_ran = [], False

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        outputs = kernel(*args, **kwargs or {})
        if not (
            kernel.namespace == "profiler"
            or kernel.is_view
            or torch.Tag.inplace_view in kernel.tags
        ):
            # Aliases, which keep their shapes if the tensors are later squeezed in place.
            kept = tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, outputs))
            self.kernels.append((kernel, *kept))
        return outputs

    def warm_up(self, work):
        return work()

    def capture(self, work):
        self.just_ran = True
        with self:
            return work()

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)  # the casts are among the kernels
    def replay(self):
        for kernel, args, kwargs, outputs in [] if self.just_ran else self.kernels:
            news = tree_leaves(kernel(*args, **kwargs))
            for old, new in zip(tree_leaves(outputs), news, strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)
        Recording.replays += not self.just_ran
        self.just_ran = False


@pytest.fixture
def rates_that_float32_holds(monkeypatch):
    """On a GPU a graph reads its learning rates from float32 tensors."""

    set_rates = base.Algorithm.set_rates

    def rounded(self, *arguments):
        set_rates(self, *arguments)
        for group in (group for adam in self.adams for group in adam.param_groups):
            if isinstance(group["lr"], float):
                group["lr"] = float(np.float32(group["lr"]))

    monkeypatch.setattr(base.Algorithm, "set_rates", rounded)


def trained_weights(lab, *settings):
    assert lab.train("grid", *SETTINGS, *settings) == 0
    return load_policy(lab.run).state_dict()


@pytest.mark.parametrize("case", CASES)
def test_replays_and_recorded_graphs_train_the_same_weights(case, new_lab, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(CpuGraphed, "__call__", lambda self, *arguments: self.work(*arguments))
        plain = trained_weights(new_lab(), *case.split(), "callbacks.watch=lightning.Callback")

    replays = []
    monkeypatch.setattr(
        base, "CpuGraphed", lambda work: replays.append(CpuGraphed(work)) or replays[-1]
    )
    torch.testing.assert_close(trained_weights(new_lab(), *case.split()), plain, atol=0, rtol=0)
    reads_values = "ploff" in case and "Dial" not in case  # in one_hot
    assert (sum(replay.calls - 2 for replay in replays if replay.program) >= 4) != reads_values

    monkeypatch.setattr(cuda_graphs, "CudaGraph", Recording)
    monkeypatch.setattr(run, "check_devices", lambda config: None)
    monkeypatch.setattr(Recording, "replays", 0)
    graphed = trained_weights(new_lab(), *case.split(), "trainer.cuda_graphs=true")
    torch.testing.assert_close(graphed, plain, atol=0, rtol=0)
    assert Recording.replays >= 8


def test_a_users_callback_sees_every_gradient(lab, monkeypatch):
    monkeypatch.setattr(Callback, "on_after_backward", hook := Mock())
    trained_weights(lab, "task=lab_tasks.Dial", "algo=bc", "callbacks.watch=lightning.Callback")
    assert hook.call_count >= 16 and hook.call_count % 16 == 0


@pytest.mark.gpu
@pytest.mark.usefixtures("rates_that_float32_holds")
@pytest.mark.parametrize("case", CASES)
def test_cuda_graphs_train_the_same_weights(case, new_lab):
    settings = [*case.split(), "trainer.accelerator=gpu"]
    weights = (
        trained_weights(new_lab(), *settings, f"trainer.cuda_graphs={on}") for on in (False, True)
    )
    torch.testing.assert_close(*weights, atol=0, rtol=0)


class NothingFromTheHost(TorchDispatchMode):
    """The meta device has no values, so it refuses `.item()` and shapes that depend on data."""

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if "generator" in kwargs:  # on a GPU the generator is there too
            kwargs |= {"device": torch.device("meta")}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_meta or not tensor.ndim for tensor in tensors), kernel
        return kernel(*args, **kwargs)


def on_meta(held):
    if isinstance(held, ImageBuffer | Images):
        vars(held).update({name: on_meta(part) for name, part in vars(held).items()})
    return tree_map_only(torch.Tensor, lambda part: part.to("meta"), held)


@pytest.mark.parametrize("case", CASES)
def test_an_update_neither_waits_for_the_device_nor_copies_to_it(case, lab, monkeypatch):
    settings = [*lab.settings("grid"), *SETTINGS, *case.split()]
    with chdir(lab.path):
        config = compose(parse(settings)[0], Path("none"))
    task = getattr(import_module("lab_tasks"), config.task.name.split(".")[1])(TaskConfig(), 0)
    algorithm = make_algorithm(config, Spec.of(task.make_log(), task.space))
    buffer = algorithm.buffer(algorithm.given.log)
    # These are made once, before the first update that needs them.
    if config.algo.name == "ploff":
        algorithm.neighbours.table = on_meta(algorithm.neighbours.table)
    if encoded := vars(algorithm).get("encoded"):
        for name in ("ahead", "features", "images", "returns"):
            setattr(encoded, name, on_meta(getattr(encoded, name)))
    for name in vars(algorithm).keys() & {"ahead", "exact", "row_states"}:
        setattr(algorithm, name, on_meta(getattr(algorithm, name)))
    torch.__future__.set_swap_module_params_on_conversion(True)  # the optimizers keep theirs
    try:
        algorithm.to("meta")
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    monkeypatch.setattr(
        torch, "autocast", lambda *_, **__: torch.set_grad_enabled(torch.is_grad_enabled())
    )
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _: False)
    monkeypatch.setattr(
        sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda _: 0
    )
    buffer, rows = on_meta(buffer), torch.arange(32, device="meta")
    algorithm.noise = Noise(stream(0), torch.device("meta"))
    with NothingFromTheHost():
        stack = buffer[rows]
        for step in (0, 3, 14, 15, 19):
            figures = algorithm.advance(Minibatch(step, stack, slice(0, 16)))
    assert figures and all(optimizer.state for optimizer in algorithm.adams[:1])


@pytest.mark.parametrize("case", [CASES[0], CASES[3], CASES[len(DEEP)]])
def test_the_policy_compiles_with_no_graph_break(case, finished):
    policy = load_policy(finished("grid", *SETTINGS, *case.split()).run)
    observations = policy.units.mean + torch.linspace(-1, 1, 5)[:, None]
    with torch.no_grad():
        state = policy.blank_state(5)
        compiled = torch.compile(policy, fullgraph=True, backend="eager")
        assert torch.equal(compiled(observations, state)[0], policy(observations, state)[0])


def test_graphs_are_refused_on_a_cpu(lab, capsys):
    assert lab.train("grid", "trainer.cuda_graphs=true") == 2
    assert "needs trainer.accelerator=gpu" in capsys.readouterr().err
