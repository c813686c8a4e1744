"""CPU time and peak memory, on Linux, of reading years of 50 tags a minute from one CSV."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

YEAR, TAGS = 365 * 1440, 50
READ = """
import sys, time, pathlib, re, pgo2_lightning
columns = {"observations": ["tag_*"], "actions": ["valve"]}
log = pgo2_lightning.load_transitions(sys.argv[1], columns=columns, reward="-abs(next_tag_1 - 60)")
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(f"{len(log):,} transitions, {time.process_time():.1f} s, {int(peak) * 1024 / 1e6:.0f} MB")
"""


def write(path: Path, years: int) -> None:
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


if __name__ == "__main__":
    for years in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, "export.csv"), years)
            print(f"Years: {years}.", end=" ", flush=True)
            subprocess.run([sys.executable, "-c", READ, path], check=True)
