"""From a run to its facts, and from those to the page.

Costs cover the latest 400 queries between updates. A table gets no step responses, and images no
model.
"""

from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from jinja2 import Environment, StrictUndefined

from pgo2_lightning.data.rows import counted
from pgo2_lightning.errors import UserError
from pgo2_lightning.files import replacing
from pgo2_lightning.runs.folder import RunFolder
from pgo2_lightning.runs.loading import on_threads
from pgo2_lightning.runs.report import charts, records
from pgo2_lightning.runs.report.comparison import comparison
from pgo2_lightning.runs.report.predictions import model
from pgo2_lightning.runs.report.queries import queries
from pgo2_lightning.runs.report.subject import Subject, file_names
from pgo2_lightning.runs.report.verdict import figure, interval, unknowns, verdict


def write_report(run: str | PathLike[str], out: str | PathLike[str]) -> dict[str, Any]:
    """Write the page, and return the facts on it. The run is only read."""
    out = Path(out)
    if out.suffix.lower() != ".html" or out.is_dir():
        raise UserError(f"Cannot write the report to {out}: name a file that ends in .html.")
    facts = gather(RunFolder.trained(run))
    with replacing(out) as draft:
        # A file's name may hold bytes that are no text.
        draft.write_text(render(facts), encoding="utf-8", errors="replace")
    return facts


def gather(folder: RunFolder) -> dict[str, Any]:
    run = Subject(folder)
    with on_threads(run.config), torch.no_grad():
        facts = {
            "run": file_names(str(folder.path)),
            "algo": run.config.algo.name,
            "data": records.data(run),
            "model": model(run),
            "change": {
                key: getattr(run.diagnosis, key) for key in ("changed", "findings", "suspects")
            },
            "comparison": comparison(run),
            "limits": records.limits(run),
            "queries": queries(run),
            "policies": records.policies(run),
        }
    return {"verdict": verdict(facts), **facts, "unknown": unknowns(facts)}


def render(facts: dict[str, Any]) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"figure": figure, "interval": interval, "counted": counted}
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(facts, charts=charts).lstrip()
