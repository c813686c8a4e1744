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


def run_as_rank(folder, rank, commands):
    """One of two ranks, started as a launcher would. Each command has its own loopback port."""
    os.chdir(folder)
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2"}
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    for port, arguments in commands:
        os.environ["MASTER_PORT"] = str(port)
        if status := main(arguments):
            sys.exit(status)
