"""A policy as one file that acts without this package, checked against the policy itself."""

import copy
import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from pgo2_lightning.errors import UserError, missing_extra
from pgo2_lightning.files import replacing
from pgo2_lightning.policies.guard import NO_ACTION
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.seeding import stream

TOLERANCE = 1e-4  # of the action range
_FORMAT = 1
_METADATA_KEY = "pgo2"
_OPSET = 18
_CHECKED_STATES = 10_000
_CHECKED_CELLS = 2**25  # fewer, if they are images
_CHECKED_ALONE, _RANDOM_STATES = 8, 1000

Runner = Callable[..., np.ndarray]  # from an exported file's inputs to its actions


@dataclass(frozen=True)
class Match:
    """Exported against native actions. Two different discrete actions are a whole range apart."""

    states: int
    largest_difference: float  # as a share of the action range
    beyond_tolerance: int  # how many of the states


class _Exported(nn.Module):
    """Takes the observations, then the state if the policy keeps one, then any mask."""

    def __init__(self, policy: Policy, masks: bool) -> None:
        super().__init__()
        self.policy, self.keeps_state = policy, policy.blank_state(1).numel() > 0
        self.inputs = ["observations", *["state"] * self.keeps_state, *["mask"] * masks]
        self.outputs = ["actions", *["next_state"] * self.keeps_state]
        values = np.array(policy.codebook.action_values)
        numbered = values.size and values.dtype.kind == "i"
        self.register_buffer("values", torch.from_numpy(values) if numbered else None)

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        given = dict(zip(self.inputs, inputs, strict=True))
        state = given.get("state", self.policy.blank_state(1))
        actions, state = self.policy(inputs[0], state, given.get("mask"))
        if isinstance(self.values, Tensor):
            chosen = self.values.index_select(0, actions.clamp(min=0))
            actions = torch.where(actions[:, None] < 0, NO_ACTION, chosen)
        return (actions, state) if self.keeps_state else actions

    def example(self, observations: Tensor) -> tuple[Tensor, ...]:
        rows, policy = len(observations), self.policy
        mask = torch.ones(rows, policy.units.action_size, dtype=torch.bool)
        given = {"observations": observations, "state": policy.blank_state(rows), "mask": mask}
        return tuple(given[name] for name in self.inputs)


def export_policy(
    policy: Policy,
    out: Path,
    kind: str | None = None,
    observations: np.ndarray | None = None,
    name: str = "current",
    masks: bool = False,
) -> Match:
    """Checked on those observations, or else on random ones with the log's mean and spread.

    The file's metadata, under `pgo2`, is the JSON object built here. Several numbered discrete
    actions come out as int64 (batch, columns).
    """
    kind, book, units = _format_of(out, kind), policy.codebook, policy.units
    if observations is None:
        rows = min(_RANDOM_STATES, _CHECKED_CELLS // units.mean.numel() + 1)
        draws = torch.randn(rows, *units.state_shape, generator=stream(0, "export")).clamp(-2, 2)
        observations = (units.mean.cpu() + units.spread.cpu() * draws).numpy()
        observations = observations.clip(*policy.guard.sane.cpu().numpy())
    if kind == "onnx" and not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise missing_extra("Export to ONNX", "export")
    if masks and not policy.units.discrete:
        raise UserError("A mask is for discrete actions, and this run's are continuous.")
    module, native = (
        _Exported(policy.for_export(), masks),
        _Exported(copy.deepcopy(policy).cpu(), masks),
    )
    limits = {key: values for key, values in vars(policy.guard.limits).items() if values}
    metadata = {
        "format": _FORMAT,
        "policy": name,
        "observation_names": policy.observation_names,
        "action_names": book.action_columns if book.codes_actions else policy.action_names,
        "actions": asdict(policy.units.space),
        "action_values": policy.codebook.action_values,
        "inputs": module.inputs,
        "state_shape": policy.blank_state(1).shape[1:],
        "limits": {k: [x if np.isfinite(x) else None for x in v] for k, v in limits.items()},
    }
    serialise, load = _FORMATS[kind]
    with replacing(out) as draft, _quiet():
        draft.touch()  # an unwritable place fails now, and not after the tracing
        content = serialise(_trace(module), module, json.dumps(metadata))
        match = compare(native, load(content), observations)
        draft.write_bytes(content)
    return match


def _format_of(out: Path, stated: str | None) -> str:
    ending = out.suffix.lower().removeprefix(".")
    kind = stated or ending
    if kind not in _FORMATS:
        raise UserError(f"{out} names no format. End it in .onnx or .pt2, or add --format.")
    if ending in _FORMATS and ending != kind:
        raise UserError(f"--format {kind} does not match --out {out}. End it in .{kind}.")
    # An export can be made again from its run. Anything else may be the only copy.
    if out.is_dir() or (out.exists() and ending != kind):
        raise UserError(f"{out} exists, and is not a .{kind} file. Choose another name.")
    return kind


@torch.no_grad()
def compare(native: _Exported, exported: Runner, observations: np.ndarray) -> Match:
    """A policy that keeps a state is given one that it has built up on the rows before."""
    count = min(len(observations), _CHECKED_STATES, _CHECKED_CELLS // observations[0].size + 1)
    rows = np.random.default_rng(0).choice(len(observations), count, replace=False)
    parts = np.array_split(rows[_CHECKED_ALONE:], count // native.policy.rows_at_once() + 1)
    differences = []
    for part in filter(len, [*rows[:_CHECKED_ALONE, None], *parts]):
        inputs = native.example(torch.tensor(observations[part], dtype=torch.float32))
        for back in range(inputs[1].shape[1], 0, -1) if native.keeps_state else ():
            earlier = torch.tensor(observations[np.maximum(part - back, 0)], dtype=torch.float32)
            inputs = (inputs[0], native(earlier, *inputs[1:])[1], *inputs[2:])
        own = native(*inputs)[0] if native.keeps_state else native(*inputs)
        differences.append(_apart(native.policy, own.numpy(), exported(*inputs)))
    apart = np.concatenate(differences)
    return Match(count, float(apart.max()), int((apart > TOLERANCE).sum()))


def _apart(policy: Policy, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if policy.units.discrete:
        return (first != second).reshape(len(first), -1).any(1).astype(np.float64)
    shares = np.abs(first - second) / policy.units.action_range().clip(min=1e-30)
    return np.nan_to_num(shares, nan=1.0).max(1).astype(np.float64)


def _trace(exported: _Exported) -> ExportedProgram:
    # The example is kept in a .pt2 file, so it is no row of the user's log.
    policy, batch = exported.policy, torch.export.Dim("batch")
    example = exported.example(torch.zeros(3, *policy.units.state_shape))
    try:
        shapes = (tuple({0: batch} for _ in example),)
        program = torch.export.export(exported, example, dynamic_shapes=shapes)
    except Exception as error:
        if policy.model.encoder is None:
            raise
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"model.encoder cannot be traced by torch.export for any batch size: {reason}"
        ) from error
    for module in program.graph_module.modules():  # a loop's body is a graph of its own
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)  # it names this machine's folders
    return program


def _onnx_bytes(program: ExportedProgram, exported: _Exported, metadata: str) -> bytes:
    from onnxscript import optimizer

    # The full optimiser doubles the time, and takes `+ 1e-12` for a no-op.
    converted = torch.onnx.export(
        program,
        input_names=exported.inputs,
        output_names=exported.outputs,
        opset_version=_OPSET,
        optimize=False,
        verbose=False,
    )
    assert converted is not None
    model = converted.model
    optimizer.inline(model)
    optimizer.fold_constants(model)
    optimizer.remove_unused_nodes(model)
    for value in (*model.graph.inputs, *model.graph.outputs):
        assert value.shape is not None
        value.shape = value.shape.copy()
        value.shape[0] = "batch"
    for graph in model.graphs():
        graph.metadata_props.clear()
        for node in graph:
            node.metadata_props.clear()
    model.metadata_props[_METADATA_KEY] = metadata
    return converted.model_proto.SerializeToString()


def _onnx_actor(content: bytes) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    names = [given.name for given in session.get_inputs()]
    return lambda *inputs: session.run(
        None, dict(zip(names, map(np.asarray, inputs), strict=True))
    )[0]


def _pt2_bytes(program: ExportedProgram, exported: _Exported, metadata: str) -> bytes:
    buffer = io.BytesIO()
    torch.export.save(program, buffer, extra_files={_METADATA_KEY: metadata})
    return buffer.getvalue()


def _pt2_actor(content: bytes) -> Runner:
    module = torch.export.load(io.BytesIO(content)).module()

    def run(*inputs: Tensor) -> np.ndarray:
        outputs = module(*inputs)
        return (outputs[0] if isinstance(outputs, tuple) else outputs).numpy()

    return run


_FORMATS: dict[str, tuple[Callable[..., bytes], Callable[[bytes], Runner]]] = {
    "onnx": (_onnx_bytes, _onnx_actor),
    "pt2": (_pt2_bytes, _pt2_actor),
}


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn about torchvision and about their own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
