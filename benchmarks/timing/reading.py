"""Time and peak memory of reading a log: 17 observation and 6 action columns in each format, and
a historian's years of 50 tags a minute, whose reward is a formula.

Each read is a fresh process, timed from before its imports, on a file that was just written and
so is in the page cache. Peak memory is that whole process's. A file takes up to 3 GB.
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

FORMATS = ("hdf5", "npz", "parquet", "csv")
EPISODE, YEAR, TAGS = 1_000, 365 * 1440, 50

# getrusage's peak is inherited from the parent, which held the whole log; VmHWM is not.
READ = """
import json, re, sys, time
start, cpu = time.perf_counter(), time.process_time()
from pgo2_lightning import load_transitions
log = load_transitions(sys.argv[1], **json.loads(sys.argv[2]))
seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
keys = "observations actions rewards next_observations terminated truncated".split()
print(json.dumps([len(log), seconds, cpu, peak, sum(getattr(log, key).nbytes for key in keys)]))
"""


def write_log(path: Path, rows: int) -> None:
    generator = np.random.default_rng(0)
    observations = generator.standard_normal((17, rows), dtype=np.float32)
    actions = generator.random((6, rows), dtype=np.float32)
    rest: dict[str, np.ndarray] = {
        "rewards": generator.standard_normal(rows, dtype=np.float32),
        "terminals": np.zeros(rows, dtype=bool),
        "timeouts": np.arange(rows) % EPISODE == EPISODE - 1,
    }
    if path.suffix in (".csv", ".parquet"):
        columns = {f"obs_{index}": column for index, column in enumerate(observations)}
        columns |= {f"action_{index}": column for index, column in enumerate(actions)}
        write = pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table
        write(pa.table(columns | rest), path)
        return
    arrays = {"observations": observations.T.copy(), "actions": actions.T.copy(), **rest}
    if path.suffix == ".npz":
        np.savez(path, allow_pickle=False, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)


def write_years(path: Path, years: int) -> None:
    rng, names = np.random.default_rng(0), ["valve", *(f"tag_{n}" for n in range(1, TAGS))]
    with path.open("wb") as file:
        for year in range(years):
            minutes = year * YEAR + np.arange(YEAR)
            columns = {"time": np.datetime64("2016-01-01T00:00:00") + 60 * minutes}
            for place, name in enumerate(names):
                wave = 60 + 5 * np.sin(minutes / (100 + 7 * place))
                columns[name] = (wave + rng.normal(0, 0.2, YEAR)).round(2)
            options = pyarrow.csv.WriteOptions(include_header=not year)
            pyarrow.csv.write_csv(pa.table(columns), file, options)


def read(path: Path, **options: Any) -> dict[str, float]:
    output = subprocess.check_output([sys.executable, "-c", READ, path, json.dumps(options)])
    length, wall, cpu, peak, size = json.loads(output)
    return {"rows": length, "wall s": wall, "CPU s": cpu, "MB": peak / 1e6, "arrays MB": size / 1e6}


def of_format(kind: str, rows: int, work: Path, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        write_log(path := Path(folder, f"log.{kind}"), rows)
        metrics = read(path)
    assert metrics["rows"] == rows + rows // -EPISODE, "one row an episode is only an outcome"
    return metrics


def of_years(years: int, work: Path, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        write_years(path := Path(folder, "export.csv"), years)
        columns = {"observations": ["tag_*"], "actions": ["valve"]}
        return read(path, columns=columns, reward="-abs(next_tag_1 - 60)")


CASES = {
    f"reading {kind}, {rows:,} rows": partial(of_format, kind, rows)
    for kind in FORMATS
    for rows in (1_000_000, 10_000_000)
} | {f"reading a historian, {years} years": partial(of_years, years) for years in (1, 10)}
