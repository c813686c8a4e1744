"""A run, from its log to its results."""

from typing import Any

from pgo2_lightning.runs import offline, online
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.inputs import Given
from pgo2_lightning.runs.run import opened


def train(config: Config, given: Given = Given()) -> dict[str, Any]:  # noqa: B008
    """Do whatever is left to do in `config.run.dir`, and return the results.

    Every rank runs this, and the first alone writes. A phase is done once its last file is written.
    """
    with opened(config, given) as run:  # reads the log, and builds the DataModule and the module
        policy = run.inputs.policy
        if not run.offline_done:
            steps = offline.fit(run)
            policy = offline.train_in_model(run, policy)
            offline.save(run, policy, steps)
        if not run.online_done:
            learner = online.spend_queries(run, policy)
            online.adapt(run, learner, policy)
        return run.results
