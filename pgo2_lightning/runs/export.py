"""A policy as one file that acts without this package, checked against the policy itself."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from pgo2_lightning.data.storage import open_log
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError, missing_extra
from pgo2_lightning.evaluation.rollouts import Act
from pgo2_lightning.files import replacing
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.runs.folder import RunFolder
from pgo2_lightning.runs.policy_choice import choose_policy

TOLERANCE = 1e-4  # of the action range
_FORMAT = 1
_METADATA_KEY = "pgo2"
_OPSET = 18
_CHECKED_STATES = 10_000
_CHECKED_CELLS = 2**25  # fewer, if they are images
_CHECKED_ALONE = 8


@dataclass(frozen=True)
class Match:
    """Exported against native actions. Two different discrete actions are a whole range apart."""

    states: int
    largest_difference: float  # as a share of the action range
    beyond_tolerance: int  # how many of the states


def export_run(run: Path, kind: str, out: Path, policy_name: str = "current") -> dict[str, Any]:
    folder = RunFolder.trained(run)
    name, policy = choose_policy(folder, policy_name)
    match = export_policy(policy, open_log(folder.log), kind, out, name)
    return {"file": str(out), "format": kind, "policy": name, **asdict(match)}


def export_policy(policy: Policy, log: Transitions, kind: str, out: Path, name: str) -> Match:
    if kind == "onnx" and not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise missing_extra("Export to ONNX", "export")
    metadata = {
        "format": _FORMAT,
        "policy": name,
        "observation_names": log.observation_names,
        "action_names": log.action_names,
        "actions": asdict(policy.units.space),
    }
    serialise, load = _FORMATS[kind]
    with replacing(out) as draft, _quiet():
        draft.touch()  # an unwritable place fails now, and not after the tracing
        content = serialise(_trace(policy), json.dumps(metadata))
        match = compare(policy, load(content), log.observations)
        draft.write_bytes(content)
    return match


def compare(policy: Policy, exported: Act, observations: np.ndarray) -> Match:
    count = min(len(observations), _CHECKED_STATES, _CHECKED_CELLS // observations[0].size + 1)
    rows = np.random.default_rng(0).choice(len(observations), count, replace=False)
    states = observations[rows].astype(np.float32)
    native = policy.act(states)
    alone = np.concatenate([exported(state[None]) for state in states[:_CHECKED_ALONE]])
    chunks = np.array_split(states, -(-count // policy.rows_at_once()))
    differences = _apart(policy, native, np.concatenate([exported(chunk) for chunk in chunks]))
    differences[: len(alone)] = np.maximum(
        differences[: len(alone)], _apart(policy, native[: len(alone)], alone)
    )
    return Match(count, float(differences.max()), int((differences > TOLERANCE).sum()))


def _apart(policy: Policy, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if policy.units.discrete:
        return (first != second).astype(np.float64)
    shares = np.abs(first - second) / policy.units.action_range().clip(min=1e-30)
    return np.nan_to_num(shares, nan=1.0).max(1).astype(np.float64)


def _trace(policy: Policy) -> ExportedProgram:
    policy = policy.for_export()
    # The example is kept in a .pt2 file, so it is no row of the user's log.
    example = torch.zeros(3, *policy.units.state_shape)
    try:
        program = torch.export.export(
            policy, (example,), dynamic_shapes=({0: torch.export.Dim("batch")},)
        )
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


def _onnx_bytes(program: ExportedProgram, metadata: str) -> bytes:
    from onnxscript import optimizer

    # The full optimiser doubles the time, and takes `+ 1e-12` for a no-op.
    converted = torch.onnx.export(
        program,
        input_names=["observations"],
        output_names=["actions"],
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


def _onnx_actor(content: bytes) -> Act:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return lambda observations: session.run(None, {"observations": observations})[0]


def _pt2_bytes(program: ExportedProgram, metadata: str) -> bytes:
    buffer = io.BytesIO()
    torch.export.save(program, buffer, extra_files={_METADATA_KEY: metadata})
    return buffer.getvalue()


def _pt2_actor(content: bytes) -> Act:
    module = torch.export.load(io.BytesIO(content)).module()
    return lambda observations: module(torch.tensor(observations)).numpy()


_FORMATS: dict[str, tuple[Callable[[ExportedProgram, str], bytes], Callable[[bytes], Act]]] = {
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
