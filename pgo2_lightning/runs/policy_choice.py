"""One of a run's policies, by the name that a user gives, under the run's limits."""

from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.entries import Columns
from pgo2_lightning.queries.journal import Journal
from pgo2_lightning.runs.folder import RunFolder
from pgo2_lightning.runs.limiting import learned_wrongly, limits_of, refuse_unfit, seen_by


def choose_policy(folder: RunFolder, name: str) -> tuple[str, Policy]:
    """The policy and its name in the run's history, which `current` also stands for."""
    history = folder.history()
    names = [version["name"] for version in history.versions]
    if name == "current":
        name = history.current
    elif name not in names:
        raise unknown_name("policy", name, ["current", *names])
    return name, Policy.load(folder.policy(name)).limit(limits_of(folder))


def for_plant(folder: RunFolder, name: str) -> tuple[str, Policy]:
    """The same, as it leaves the run: it knows the user's names, and refuses a wild reading."""
    name, policy = choose_policy(folder, name)
    refuse_unfit(folder, name)
    history, journal = folder.history(), Journal.open(folder.journal)
    if wrong := learned_wrongly(history, journal, name):
        raise UserError(f"{wrong}. Adapt again, or roll back.")
    columns = Columns.of(folder.read_spaces())
    policy.describe(columns.observation_names, columns.action_names, columns.codebook)
    policy.limit(policy.guard.limits, seen_by(folder, history.version(name), journal=journal))
    return name, policy
