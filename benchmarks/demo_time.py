"""The wall time and the peak memory of `make demo` after installation, on Linux."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        began, demo = time.perf_counter(), Path(__file__).resolve().parents[1] / "examples/demo.py"
        subprocess.run([sys.executable, demo], cwd=folder, check=True)
        seconds = time.perf_counter() - began
    gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    print(f"{seconds:.0f} s, {gigabytes:.2f} GB")
