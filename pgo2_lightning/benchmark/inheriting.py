"""An online cell begins where its offline run, and a smaller budget's, left off."""

import shutil

from pgo2_lightning.algorithms.registry import entry_of
from pgo2_lightning.benchmark.jobs import Job
from pgo2_lightning.files import share
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.folder import OFFLINE, RunFolder


def inherit(job: Job) -> None:
    """Make the job's folder as if its run had stopped there. Resuming is exact."""
    assert job.config.offline.from_run is not None
    if not _is_repeatable(job.config):
        return
    offline, draft = RunFolder(job.config.offline.from_run), job.folder.with_suffix(".draft")
    files = [offline.log, offline.results, offline.policy(OFFLINE), offline.offline_checkpoint]
    files += [offline.dynamics, offline.history_file]
    sources = dict.fromkeys(files, offline.path)
    finished = [run for run in map(RunFolder, job.smaller) if _is_finished(run)]
    if finished and not entry_of(job.config.algo).reads_budget:
        last = finished[-1]
        sources |= dict.fromkeys([last.journal, last.online_checkpoint], last.path)
    shutil.rmtree(draft, ignore_errors=True)
    for file, home in sources.items():
        if file.exists():
            share(file, draft / file.relative_to(home))
    shutil.rmtree(job.folder, ignore_errors=True)  # it holds a lock and drafts at most
    draft.rename(job.folder)


def _is_repeatable(config: Config) -> bool:
    """A user's environment may not restore its state, and a user's callback may keep some."""
    return config.task.name != "custom" and config.task.restores() and not config.callbacks


def _is_finished(run: RunFolder) -> bool:
    return "budget" in run.read_results().get("online", {})
