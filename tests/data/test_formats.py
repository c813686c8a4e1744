import io
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from pgo2_lightning import Transitions, UserError, load_transitions
from pgo2_lightning.data import limits

FIXTURES = Path(__file__).parent / "fixtures"
OBSERVATIONS = np.arange(15, dtype=np.float64).reshape(5, 3) / 4
ACTIONS = -np.arange(10, dtype=np.float64).reshape(5, 2) / 2
ARRAYS = {
    "observations": OBSERVATIONS,
    "actions": ACTIONS,
    "rewards": np.array([[1.0], [2], [3], [4], [5]]),
    "terminals": np.array([[0.0], [1], [0], [0], [0]]),
    "timeouts": np.array([False, False, False, True, False]),
}
EXPECTED = Transitions(
    observations=OBSERVATIONS[[0, 1, 2]].astype(np.float32),
    actions=ACTIONS[[0, 1, 2]].astype(np.float32),
    rewards=np.float32([1, 2, 3]),
    next_observations=OBSERVATIONS[[1, 1, 3]].astype(np.float32),
    terminated=np.array([False, True, False]),
    truncated=np.array([False, False, True]),
)
SCALARS = {key: ARRAYS[key].ravel() for key in ("rewards", "terminals", "timeouts")}
NESTED = [{"z": row[2], "a": {"y": row[:2]}} for row in OBSERVATIONS]
FRAMES = {
    "columns": pd.DataFrame(
        {f"obs_{index}": column for index, column in enumerate(OBSERVATIONS.T)}
        | {"action_x": ACTIONS[:, 0], "action_y": ACTIONS[:, 1], **SCALARS}
        | {"time": pd.date_range("2024-01-01", periods=5), "operator": "A"}
    ).convert_dtypes(),
    "lists": pd.DataFrame({"obs": list(OBSERVATIONS), "action": ACTIONS.tolist(), **SCALARS}),
    "dicts": pd.DataFrame({"obs": NESTED, "action": list(ACTIONS), **SCALARS}),
}


def write(path, arrays):
    if path.suffix == ".npz":
        np.savez_compressed(path, **arrays)
    elif path.suffix == ".parquet":
        pd.DataFrame({key: list(values) for key, values in arrays.items()}).to_parquet(path)
    else:
        with h5py.File(path, "w", track_order=True) as file:
            file.update(arrays)
    return path


@pytest.fixture(params=["log.hdf5", "log.npz", "log.parquet"])
def path(request, tmp_path):
    return tmp_path / request.param


def test_files_of_arrays(path, assert_same):
    assert_same(load_transitions(write(path, ARRAYS)), EXPECTED)


def test_d4rl_extras_are_passed_over(tmp_path, assert_same):
    extras = {"infos/qpos": np.ones((5, 9)), "metadata/name": "sac", "metadata/w": np.ones((2, 2))}
    log = load_transitions(write(tmp_path / "log.hdf5", ARRAYS | extras))
    assert_same(log, EXPECTED)
    assert not any("Not used" in note for note in log.notes)


def test_dict_observations_are_flattened_in_sorted_order(tmp_path, assert_same):
    rest = {key: values for key, values in ARRAYS.items() if key != "observations"}
    late, early = OBSERVATIONS[:, 2], OBSERVATIONS[:, :2]
    groups = {"observations/z": late, "observations/a/y": early}
    for source in (
        rest | {"observations": {"z": late, "a": {"y": early}}},
        rest | {"observations": NESTED},
        write(tmp_path / "log.hdf5", rest | groups),
    ):
        log = load_transitions(source)
        assert_same(log, EXPECTED)
        assert log.observation_names[1:] == ("observations/a/y_1", "observations/z")


@pytest.mark.parametrize("cells", FRAMES)
def test_dataframes_and_their_parquet_files(cells, tmp_path, assert_same):
    assert_same(load_transitions(FRAMES[cells]), EXPECTED)
    FRAMES[cells].to_parquet(tmp_path / "log.parquet")
    assert_same(load_transitions(tmp_path / "log.parquet"), EXPECTED)


@pytest.mark.parametrize("name", ["d3rlpy2_box", "d3rlpy2_tuple"])
def test_d3rlpy_2_files_give_d3rlpys_own_transitions(name):
    log = load_transitions(FIXTURES / f"{name}.h5")
    with np.load(FIXTURES / f"{name}_expected.npz") as archive:
        expected = {key: values.astype(np.float32) for key, values in archive.items()}
    for key in ("observations", "actions", "rewards", "terminated"):
        np.testing.assert_array_equal(getattr(log, key), expected[key].squeeze())
    going = ~log.terminated
    np.testing.assert_array_equal(
        log.next_observations[going], expected["next_observations"][going]
    )


def test_a_bad_cell_is_named(path):
    observations = OBSERVATIONS.copy()
    observations[3, 1] = np.nan
    with pytest.raises(UserError, match=rf"{path.name}, row 3, column 'observations_1'.*NaN"):
        load_transitions(write(path, ARRAYS | {"observations": observations}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [1, 2, "high", 4, 5]}, "row 2, column 'rewards': 'high' is not a number"),
        ({"rewards": [1, None, 3, 4, 5]}, "row 1, column 'rewards'.*missing"),
        ({"actions": [[1, 2], [1, 2], [1], [1, 2], [1, 2]]}, "row 2.*another length"),
        ({"actions": ACTIONS[:3]}, "'actions' has 3 rows, but 'rewards' has 5"),
        ({"rewards": np.ones((5, 2))}, r"shape \(5, 2\)"),
        ({"rewards": np.ones(5) * 1j}, "not real numbers"),
        ({"next_observations": np.ones((5, 2))}, "3 observation columns, but 2"),
    ],
)
def test_bad_arrays_are_explained(change, message):
    with pytest.raises(UserError, match=message):
        load_transitions(ARRAYS | change)


def test_a_ragged_parquet_list_is_named(tmp_path):
    actions = [[1, 2], [1, 2], [1], [1, 2], [1, 2]]
    with pytest.raises(UserError, match="row 2, column 'actions'"):
        load_transitions(write(tmp_path / "log.parquet", ARRAYS | {"actions": actions}))


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.95])
def test_a_cut_file_is_refused(path, share):
    content = write(path, ARRAYS).read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(UserError, match=rf"{path.name} is (empty|cut short)"):
        load_transitions(path)


def test_a_file_of_no_rows_is_refused(path):
    with pytest.raises(UserError, match="is empty"):
        load_transitions(write(path, {key: values[:0] for key, values in ARRAYS.items()}))


class Tripwire:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    wire = Tripwire(tmp_path / "unpickled")
    sources = [
        write(tmp_path / "cells.npz", ARRAYS | {"actions": np.array([wire] * 5)}),
        write(tmp_path / "dict.npz", ARRAYS | {"observations": {"a": wire}}),
    ]
    for name in ("log.pkl", "plain.npz"):
        sources.append(tmp_path / name)
        sources[-1].write_bytes(pickle.dumps(wire))
    for source in sources:
        with pytest.raises(UserError, match=r"never opened|not an NPZ"):
            load_transitions(source)
    assert not wire.path.exists()


@pytest.mark.parametrize("shape", [(10**12, 3), (10**8, 10**4), (5, 10**9)])
def test_a_declared_size_past_the_limits_is_refused_before_allocating(shape, tmp_path):
    shapes = {"observations": shape, "actions": shape[:1], "rewards": shape[:1]}
    with h5py.File(tmp_path / "log.h5", "w") as file:
        for key, size in shapes.items():
            file.create_dataset(key, size, "f4", chunks=True)
    with zipfile.ZipFile(tmp_path / "log.npz", "w") as archive:
        for key, size in shapes.items():
            header = io.BytesIO()
            description = {"descr": "<f4", "fortran_order": False, "shape": size}
            np.lib.format.write_array_header_1_0(header, description)
            archive.writestr(f"{key}.npy", header.getvalue())
    for name in ("log.h5", "log.npz"):
        with pytest.raises(UserError, match=r"too large.*the limit is"):
            load_transitions(tmp_path / name)


def test_the_row_limit_holds_for_tables_and_episodes(tmp_path, monkeypatch):
    FRAMES["columns"].to_csv(tmp_path / "log.csv")
    FRAMES["columns"].to_parquet(tmp_path / "log.parquet")
    monkeypatch.setattr(limits, "MAX_ROWS", 4)
    for path in (tmp_path / "log.csv", tmp_path / "log.parquet", FIXTURES / "d3rlpy2_box.h5"):
        with pytest.raises(UserError, match="too large"):
            load_transitions(path)


def test_what_is_no_log_is_refused(tmp_path):
    for source, message in (
        (tmp_path / "absent.csv", "does not exist"),
        (tmp_path, "not a Minari dataset"),
        (OBSERVATIONS, "not ndarray"),
    ):
        with pytest.raises(UserError, match=message):
            load_transitions(source)
