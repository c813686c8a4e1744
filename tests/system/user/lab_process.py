"""The command, in a process that a test can afford to lose."""

import os
import sys
from pathlib import Path

from pgo2_lightning.cli.main import main


def run(folder, arguments):
    os.chdir(folder)
    with Path("output.txt").open("w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
        sys.exit(main(arguments))
