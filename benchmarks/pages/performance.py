"""docs/performance.md, from speed.csv and export_match.csv."""

import pandas as pd
from cells import RESULTS, markdown, read_table

METHODS = "bc", "td3bc", "iql", "cql", "bear", "bcq", "pgo2", "pgo2, dueling"
FORMS = "fp32", "mixed", "graphs"


def blocks() -> dict[str, str]:
    speed, exports = (read_table(RESULTS / f"{name}.csv") for name in ("speed", "export_match"))
    spans = exports.groupby("format")["median_ms"].agg(["min", "max"])
    onnx, pt2 = ("{:.1f} to {:.1f} ms".format(*spans.loc[kind]) for kind in ("onnx", "pt2"))
    return {
        "updates": updates_table(speed),
        "scaling": scaling_table(speed),
        "commands": commands_text(speed),
        "export": f"{onnx} by ONNX, and {pt2} by `.pt2`",
    }


def updates_table(speed: pd.DataFrame) -> str:
    """Ratios are taken within a round. PGO² is set against d3rlpy's CQL."""
    speed = speed.reindex(columns=speed.columns.union(["d3rlpy rate"]))
    rounds = {case: rows.set_index("seed") for case, rows in speed.groupby("case")}
    forms = [form for form in FORMS if f"{form} rate" in speed and speed[f"{form} rate"].any()]
    peak, table = rounds["peak"]["fp32 gflops"].max(), []
    for method in METHODS:
        ours = rounds[method]
        theirs = rounds["cql" if method.startswith("pgo2") else method]["d3rlpy rate"]
        ratios = [_spread(ours[f"{form} rate"] / theirs) for form in forms]
        shares = (
            f"{ours['fp32 gflops'].median() / peak:.0%}",
            f"{ours['fp32 outside'].median():.0%}",
        )
        table.append([method, _rate(ours["fp32 rate"]), _rate(theirs), *ratios, *shares])
    header = ["Method", "Ours", "d3rlpy", *(f"Ratio, {form}" for form in forms), "Peak", "Overhead"]
    return f"{markdown(header, table)}\n{_method(rounds['peak'])} Its peak is {peak:.0f} GFLOP/s."


def scaling_table(speed: pd.DataFrame) -> str:
    timed, table = speed[speed["case"].str.endswith(" rank")], []
    for case, rows in timed.groupby("case"):
        size, _, ranks, _ = str(case).split()
        query = rows[["refit ms", "search ms", "update ms"]].median().sum(skipna=False)
        others = rows["MB"].median(), query, rows["first query ms"].median()
        shown = ["" if pd.isna(value) else f"{value:,.0f}" for value in others]
        table.append([size, ranks, _rate(rows["fp32 rate"]), *shown])
    table.sort(key=lambda row: (row[1], int(row[0].replace(",", ""))))
    header = ["Rows", "Ranks", "Updates/s", "MB a rank", "Query, ms", "First query"]
    return f"{markdown(header, table)}\n{_method(timed.set_index('seed'))}"


def commands_text(speed: pd.DataFrame) -> str:
    usual, other = (speed[speed["case"] == f"commands{end}"] for end in ("", ", pseudometric"))
    more, searching = ((rows["ask s"] - rows["torch s"]).median() for rows in (usual, other))
    return (
        f"`ask` takes {more:.1f} s more than the {usual['torch s'].median():.1f} s of importing "
        f"torch, or {searching:.1f} s more with the pseudometric. After 1,000 queries told at once "
        f"it takes {usual['ask after many s'].median():.1f} s in all, and `tell` takes "
        f"{usual['tell s'].median():.1f} s"
    )


def _method(rounds: pd.DataFrame) -> str:
    processors = " or ".join(rounds["processor"].unique())
    return f"Medians of {rounds.index.nunique()} rounds, on one shared {processors}."


def _rate(rates: pd.Series) -> str:
    if rates.isna().all():
        return ""
    return f"{rates.median():.{int(rates.median() < 10)}f}"


def _spread(ratios: pd.Series) -> str:
    if ratios.isna().all():
        return ""
    return f"{ratios.median():.2f} ({ratios.min():.2f}–{ratios.max():.2f})"
