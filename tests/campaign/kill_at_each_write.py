"""python kill_at_each_write.py RUN OUT VERB [FLAGS]

Runs the command on copies OUT/1, OUT/2, ... of RUN. Copy N gets SIGKILL at the Nth of these
points: halfway through each write, and after each flush and each rename. The last is not killed.
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from pgo2_lightning.cli.main import main


def arm(fatal):
    points = itertools.count(1)

    def point():
        if next(points) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    def halfway(write):
        def wrapped(path, content, **options):
            write(path, content[: len(content) // 2], **options)
            point()
            return write(path, content, **options)

        return wrapped

    def after(call):
        return lambda *arguments: (call(*arguments), point())[0]

    Path.write_text, Path.write_bytes = halfway(Path.write_text), halfway(Path.write_bytes)
    os.fsync, os.replace = after(os.fsync), after(os.replace)


if __name__ == "__main__":
    run, out, verb, *flags = sys.argv[1:]
    if verb in ("ask", "adapt"):  # once, and not in every child
        import torch._dynamo  # noqa: F401

        import pgo2_lightning.runs.campaign_learning  # noqa: F401
    for fatal in itertools.count(1):
        copy = shutil.copytree(run, f"{out}/{fatal}")
        if os.fork() == 0:
            arm(fatal)
            os._exit(main([verb, copy, *flags]))
        status = os.waitstatus_to_exitcode(os.wait()[1])
        if status != -signal.SIGKILL:
            sys.exit(status)
