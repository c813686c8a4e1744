"""One of a run's policies, by the name that a user gives."""

from pgo2_lightning.errors import unknown_name
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.runs.folder import RunFolder


def choose_policy(folder: RunFolder, name: str) -> tuple[str, Policy]:
    """The policy and its name in the run's history, which `current` also stands for."""
    history = folder.history()
    names = [version["name"] for version in history.versions]
    if name == "current":
        name = history.current
    elif name not in names:
        raise unknown_name("policy", name, ["current", *names])
    return name, Policy.load(folder.policy(name))
