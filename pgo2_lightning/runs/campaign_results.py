"""Keeping the `online` section of results.json true while a campaign goes on."""

import logging
from typing import Any

from pgo2_lightning.errors import UserError
from pgo2_lightning.runs.folder import OFFLINE, RunFolder

_OF_VERDICT = (
    "accepted",
    "reason",
    "checks",
    "gain",
    "changed",
    "findings",
    "suspects",
    "cost",
    "since",
)


def refresh_results(folder: RunFolder, used: int, **verdict: Any) -> None:
    """The journal and the policy history are the record, so failing here fails no command."""
    try:
        results = folder.read_results()
        if "online" in results:
            online = _of_current_policy(folder, results) | {"queries": used} | verdict
            if online != results["online"]:
                folder.write_results(results | {"online": online})
    except (OSError, UserError) as error:
        logging.getLogger(__name__).warning("%s is out of date: %s", folder.results, error)


def _of_current_policy(folder: RunFolder, results: dict[str, Any]) -> dict[str, Any]:
    history, online = folder.history(), results["online"]
    name = history.current
    if online.get("policy", name) == name:
        return online | {"policy": name}
    # Returns measured for another policy must not be passed off as this one's.
    measures: dict[str, Any] = {"return": None, "score": None, "starts": {}}
    if name == OFFLINE:
        measures = {key: results["offline"][key] for key in measures}
    kept = {key: online[key] for key in online if key not in _OF_VERDICT}
    return kept | measures | {"steps": history.version(name)["steps"], "policy": name}
