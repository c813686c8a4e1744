"""The configs of a sweep, and the folders of runs that were given none."""

import re
import secrets
from datetime import datetime
from pathlib import Path

from pgo2_lightning.errors import UserError
from pgo2_lightning.runs.compose import compose
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.settings import Settings


def compose_sweep(sweep: list[Settings], conf: Path | None) -> tuple[str | None, list[Config]]:
    """The folder chosen if none was given, and every run's config, checked before any starts."""
    varied = [key for key in sweep[0] if any(run[key] != sweep[0][key] for run in sweep)]
    configs, chosen = [], None
    for number, settings in enumerate(sweep):
        fresh = compose(settings | {"resume": False}, conf)
        if fresh.trainer.devices * fresh.trainer.num_nodes > 1:
            raise UserError("--multirun takes one rank. For several, start each run on its own.")
        root = fresh.run.dir
        if not root:
            if settings.get("resume"):
                raise UserError("resume=true needs run.dir=FOLDER.")
            root = chosen = chosen or new_folder("sweep")
        name = "_".join([str(number), *(f"{key}-{settings[key]}" for key in varied)])
        folder = Path(root) / re.sub(r"[^\w.-]+", "-", name.replace(".name-", "-"))[:120]
        configs.append(compose(settings | {"run.dir": str(folder)}, conf))
    return chosen, configs


def new_folder(name: str) -> str:
    """The random part keeps apart jobs that start in the same second."""
    return f"runs/{name}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
