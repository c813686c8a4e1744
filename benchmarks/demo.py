"""The wall time and the peak memory of `pgo2 train` at its defaults, on Linux."""

import resource
import tempfile
import time

from cells import pgo2

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        print(pgo2("train", f"run.dir={folder}"))
        seconds = time.perf_counter() - began
    gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    print(f"{seconds:.0f} s, {gigabytes:.2f} GB")
