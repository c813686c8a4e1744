"""Compare methods over tasks, query budgets and seeds, and write the tables and figures.

  pgo2 benchmark quick
  pgo2 benchmark --tasks gridworld,maze2d --methods pgo2,cql --budgets 20,60 --seeds 100-103
  pgo2 benchmark grid.yaml offline.steps=5000 --out runs/longer
  pgo2 benchmark paper --launcher slurm --launch slurm_partition=cpu
  pgo2 benchmark --report runs/longer

The grid is a preset (quick, paper) or a YAML file; key=value settings apply to every cell.
The same command again goes on where it stopped.
"""

import argparse
import signal
import sys
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgo2_lightning.errors import UserError

if TYPE_CHECKING:
    from pgo2_lightning.benchmark.grid import Grid
    from pgo2_lightning.benchmark.jobs import Job
    from pgo2_lightning.benchmark.records import Record, Store
    from pgo2_lightning.benchmark.schedule import Batch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    add("settings", nargs="*", metavar="GRID key=value")
    add("--tasks", metavar="A,B", help="these of the grid's labels, or any task's name", **many)
    add("--methods", metavar="A,B", help="likewise; the first is compared with the rest", **many)
    add("--budgets", metavar="20,60", help="numbers of queries; 0 is always included")
    add("--seeds", metavar="100-103")
    add("--no-control", action="store_true", help="leave out the no-new-data control")
    add("--ablations", choices=("none", "only"), help="leave out the ablations, or the rivals")
    add("--out", type=Path, metavar="FOLDER", help="results and report (runs/benchmark-GRID)")
    add("--runs", type=Path, metavar="FOLDER", help="the run folders (OUT/runs)")
    add("--conf", type=Path, metavar="FOLDER", help="apply its config.yaml and experiment/")
    add("--workers", type=int, metavar="N", help="runs at once (one for each core or GPU)")
    add("--launcher", choices=("slurm", "local"), help="submit the runs through submitit")
    add("--launch", metavar="KEY=VALUE", help="one of submitit's parameters", **many)
    add("--any-code", action="store_true", help="keep results from other versions of this package")
    add("--dry-run", action="store_true", help="check the grid, count what is left, and stop")
    add("--report", type=Path, metavar="FOLDER", help="only redraw this OUT folder's report")


def run(arguments: argparse.Namespace) -> int:
    from pgo2_lightning.benchmark.records import Store

    if arguments.report:
        given = [n for n, value in vars(arguments).items() if value not in (None, False, [])]
        if set(given) - {"verb", "handler", "report"}:
            raise UserError("--report takes a folder, and nothing else.")
        return _report(Store(arguments.report.expanduser()))

    from pgo2_lightning.benchmark.jobs import lay_out
    from pgo2_lightning.benchmark.schedule import Batch
    from pgo2_lightning.runs.compose import parse

    name, grid = _grid(arguments)
    out = (arguments.out or Path("runs") / f"benchmark-{name}".rstrip("-")).expanduser()
    runs = (arguments.runs or out / "runs").expanduser().absolute()
    (overrides,) = parse([word for word in arguments.settings if "=" in word])
    plan, roots = lay_out(grid, overrides, arguments.conf, runs, arguments.any_code)
    store = Store(out.absolute())
    batches = [Batch(root, plan, store) for root in roots]
    left, count = {job for batch in batches for job in batch.left()}, len(plan.fingerprints)
    offline = sum(job.trains for job in left & set(roots))
    print(f"{count:,} cells. {len(left):,} jobs to run, of which {offline:,} train offline.")
    if arguments.dry_run:
        return 0
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        _fill(batches, left, store.claimed(plan, runs), runs, arguments)
    except (KeyboardInterrupt, SystemExit):
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)
    return _report(Store(out))


def _grid(arguments: argparse.Namespace) -> tuple[str, "Grid"]:
    from pgo2_lightning.benchmark.grid import Grid, numbers, read_grid

    names = [word for word in arguments.settings if "=" not in word]
    if len(names) > 1:
        raise UserError(f"Name one grid, not {' and '.join(names)}. Write a list as a,b.")
    if arguments.workers is not None and arguments.workers < 1:
        raise UserError("--workers must be at least 1.")
    if arguments.launch and not arguments.launcher:
        raise UserError("--launch needs --launcher.")
    if arguments.conf and not arguments.conf.is_dir():
        raise UserError(f"--conf: {arguments.conf} is not a folder.")
    grid = (read_grid(names[0]) if names else Grid()).chosen(arguments.tasks, arguments.methods)
    changes: dict[str, Any] = {"control": grid.control and not arguments.no_control}
    if arguments.ablations == "none":
        changes["ablations"] = {}
    elif arguments.ablations == "only":
        changes["methods"] = dict([*grid.methods.items()][:1])
    for name in ("budgets", "seeds"):
        if getattr(arguments, name) is not None:
            changes[name] = numbers(f"--{name}", getattr(arguments, name))
    return Path(names[0]).stem if names else "", replace(grid, **changes)


def _fill(
    batches: list["Batch"],
    left: set["Job"],
    claim: AbstractContextManager,
    runs: Path,
    arguments: argparse.Namespace,
) -> None:
    from pgo2_lightning.benchmark import cluster, workers
    from pgo2_lightning.benchmark.records import DONE

    def show(job: "Job", record: "Record") -> None:
        left.difference_update([job] if record.status == DONE else [job, *job.dependents])
        print(f"[{len(left)} left] {_line(job, record)}\n", end="", flush=True)  # in one write

    trainers = [batch.root.config.trainer for batch in batches]
    if arguments.launcher:
        given = {"slurm_array_parallelism": arguments.workers} | _launch(arguments.launch)
        executor = cluster.make_executor(arguments.launcher, given, trainers, runs)
        with claim:
            cluster.submit(executor, batches, show)
    else:
        lanes = workers.lanes(trainers, arguments.workers)
        with claim:
            workers.work_through(batches, lanes, show)


def _launch(words: list[str]) -> dict[str, Any]:
    """As typed, but for whole numbers, true and false: YAML would read 1:30:00 as 5400."""
    parameters: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise UserError(f"--launch takes KEY=VALUE, not '{word}'.")
        value = int(text) if text.isdecimal() else {"true": True, "false": False}.get(text, text)
        parameters[key] = [text] if key.endswith(("_setup", "_srun_args")) else value
    return parameters


def _line(job: "Job", record: "Record") -> str:
    from pgo2_lightning.benchmark.records import DONE

    if record.status != DONE:
        return f"{job.cells[0]}: {record.status}. {record.reason}"
    metrics = next(iter(record.starts.values()), {})
    unit = next((unit for unit in ("score", "return") if metrics.get(unit) is not None), None)
    headline = f": {unit} {metrics[unit]:.1f}" if unit else ""
    return f"{job.cells[0]}{headline} ({record.cpu_seconds:.0f} s)"


def _report(store: "Store") -> int:
    from pgo2_lightning.benchmark.records import FAILED, MISSING
    from pgo2_lightning.benchmark.report.page import write_report
    from pgo2_lightning.benchmark.report.results import Results, cell_table

    plan = store.read_plan()
    page = write_report(Results(cell_table(store)), store.report, plan.note)
    counts = Counter(record.status for record in store.current(plan).values())
    print(f"Cells: {', '.join(f'{n:,} {status}' for status, n in counts.most_common())}.")
    print(f"Report: {page}")
    return int(bool(counts[FAILED] or counts[MISSING]))
