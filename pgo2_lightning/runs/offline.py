"""The offline phase of a run: the module's fit, then training in the dynamics model."""

import sys

from pgo2_lightning import ranks
from pgo2_lightning.algorithms.registry import ALGORITHMS
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.final_fit import FinalFit
from pgo2_lightning.queries.offline_fit import improve_offline
from pgo2_lightning.runs import results as reporting
from pgo2_lightning.runs.folder import OFFLINE, RunFolder
from pgo2_lightning.runs.limiting import to_train_under
from pgo2_lightning.runs.loading import open_modelling
from pgo2_lightning.runs.run import Run


def fit(run: Run) -> int:
    """Returns the number of updates. A module or a policy that came trained takes none."""
    config, inputs, checkpoint = run.config, run.inputs, run.folder.offline_checkpoint
    model = inputs.algorithm
    if inputs.borrowed or inputs.fitted:
        return int(model.fitted_steps) if inputs.fitted else model.steps
    if config.trainer.cuda_graphs or _is_unwatched(run):
        model.use_graphs(config.trainer.cuda_graphs)
    trainer = run.trainer(
        model,
        run.evaluation,
        save=lambda trainer: trainer.save_checkpoint(checkpoint, weights_only=False),
        save_every=config.run.checkpoint_every,
        log_every=min(config.report.every, model.steps),
    )
    trainer.fit(model, inputs.datamodule, ckpt_path=checkpoint if checkpoint.exists() else None)
    model.check_fitted()
    if run.writes:
        run.plots.draw_reward(model, trainer.global_step)
    return trainer.global_step


def _is_unwatched(run: Run) -> bool:
    """On one CPU, with no code or Trainer setting of the user's that could tell a graph apart."""
    config, inputs = run.config, run.inputs
    own_code = config.algo.name not in ALGORITHMS or config.model.encoder or config.datamodule
    watched = inputs.callbacks or inputs.trainer_arguments.keys() - {"logger"}
    return run.device.type == "cpu" and ranks.count() == 1 and not (own_code or watched)


def train_in_model(run: Run, policy: Policy) -> Policy:
    """If this method does. It keeps no checkpoint but the model, so a resume repeats it."""

    def take_steps(fit: FinalFit) -> None:
        for step in range(fit.steps):
            run.obey_signals()
            fit.step(step)

    if not isinstance(policy, ConcavePolicy):
        return policy
    if run.inputs.borrowed and _as_borrowed(run)["limits"] == to_train_under(run.folder):
        return policy
    modelling = open_modelling(run.folder, run.config, run.inputs.log, policy)
    if modelling.policy_steps:
        if run.writes and run.config.report.progress:
            print("Fitting the dynamics model, and the policy in it.", file=sys.stderr)
        policy, run.results["dynamics"] = improve_offline(modelling, policy, take_steps)
    return policy


def save(run: Run, policy: Policy, steps: int) -> None:
    folder, results = run.folder, run.results
    measures = run.evaluation.measure(policy)
    curve = [*run.evaluation.curve, {"step": steps, "starts": measures}]
    results["offline"] = reporting.phase(measures, steps) | {"curve": curve}
    results["online"] = reporting.phase(measures, steps=0) | {"queries": 0, "policy": OFFLINE}
    if run.writes:
        run.report(policy, "offline", measures, steps, last=not run.budget)
        folder.write_results(results)
        kept = _as_borrowed(run) if run.inputs.borrowed else {"limits": {}}
        if "dynamics" in results:
            kept = {
                "limits": to_train_under(folder),
                "breaches": results["dynamics"].get("breaches"),
            }
        if kept["limits"]:
            folder.write_history(folder.history().noting(OFFLINE, **kept))
        policy.save(folder.policy(OFFLINE))
    run.obey_signals()


def _as_borrowed(run: Run) -> dict:
    """The limits that a policy from elsewhere was trained under, and how often it passes them."""
    source = run.config.offline.from_run
    version = (RunFolder(source) if source else run.folder).history().version(OFFLINE)
    return {"limits": version.get("limits", {}), "breaches": version.get("breaches")}
