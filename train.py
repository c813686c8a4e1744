"""The same as `pgo2 train`, with this checkout's conf/."""

import sys
from pathlib import Path

from pgo2_lightning.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", f"--conf={Path(__file__).parent / 'conf'}", *sys.argv[1:]]))
