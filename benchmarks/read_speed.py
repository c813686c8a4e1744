"""Time and peak memory of reading a log of 17 observation and 6 action columns.

    python benchmarks/read_speed.py [--rows 1000000 10000000] [--formats hdf5 csv] [--folder DIR]

Each read is a fresh process, timed from before its imports, on a file that was just written and
so is in the page cache. Peak memory is that whole process's, interpreter included, and is set
against the size of the arrays that the read returns. Linux only.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

FORMATS = ("hdf5", "npz", "parquet", "csv")
EPISODE = 1_000

# getrusage's peak is inherited from the parent, which held the whole log; VmHWM is not.
READ = """
import json, re, sys, time
start, cpu = time.perf_counter(), time.process_time()
from pgo2_lightning import load_transitions
log = load_transitions(sys.argv[1])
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--folder", type=Path, help="where to write the logs, up to 3 GB each")
    arguments = parser.parse_args()

    print("| Format | Rows | Wall s | CPU s | Peak MB | Arrays MB | Peak / arrays |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for kind in arguments.formats:
        for rows in arguments.rows:
            with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
                path = Path(folder) / f"log.{kind}"
                write_log(path, rows)
                output = subprocess.check_output([sys.executable, "-c", READ, path])
            length, seconds, cpu, peak, size = json.loads(output)
            assert length == rows + rows // -EPISODE, "one row an episode is only an outcome"
            print(
                f"| {kind} | {rows:,} | {seconds:.1f} | {cpu:.1f} | {peak / 1e6:,.0f} "
                f"| {size / 1e6:,.0f} | {peak / size:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
