"""docs/performance.md, from speed.csv and export_match.csv."""

import pandas as pd
from cells import RESULTS, listed, markdown, read_table

METHODS = "bc", "td3bc", "iql", "cql", "bear", "bcq", "pgo2", "pgo2, dueling"
FORMS = "fp32", "mixed", "graphs"


def blocks() -> dict[str, str]:
    speed, exports = (read_table(RESULTS / f"{name}.csv") for name in ("speed", "export_match"))
    spans = exports.groupby("format")["median_ms"].agg(["min", "max"])
    onnx, pt2 = ("{:.1f} to {:.1f} ms".format(*spans.loc[kind]) for kind in ("onnx", "pt2"))
    return {
        "targets": targets_table(speed),
        "updates": updates_table(speed),
        "scaling": scaling_table(speed),
        "commands": commands_text(speed),
        "export": f"{onnx} by ONNX, and {pt2} by `.pt2`",
    }


def targets_table(speed: pd.DataFrame) -> str:
    rounds = {case: rows.set_index("seed") for case, rows in speed.groupby("case")}
    pgo2, springs, commands = (rounds[case] for case in ("pgo2", "springs", "commands"))

    def ratio(ours: str, theirs: str) -> pd.Series:
        return rounds[ours]["fp32 rate"] / rounds[theirs]["d3rlpy rate"]

    share = 100 * pgo2["fp32 gflops"] / _peak(rounds["peak"])
    beyond_import = commands["ask s"] - commands["torch s"]
    targets = [
        ("TD3+BC's updates, times d3rlpy's", ratio("td3bc", "td3bc"), "over", 2),
        ("IQL's updates, times d3rlpy's", ratio("iql", "iql"), "over", 2),
        ("PGO²'s updates, times d3rlpy's CQL", ratio("pgo2", "cql"), "over", 15),
        ("PGO²'s update, % of the peak", share, "over", 40),
        ("`train` on the springs, CPU s", springs["train s"], "under", 60),
        ("Its score", springs["score"], "over", 90),
        ("`adapt` after 100 queries on stiffer springs, CPU s", springs["adapt s"], "under", 20),
        ("Its return", springs["return"], "over", 800),
        ("`ask` on a million rows, s beyond importing torch", beyond_import, "under", 1),
        ("`ask` after 1,000 queries told at once, s", commands["ask after many s"], "under", 5),
    ]
    table = []
    for work, found, side, target in targets:
        met = found.median() > target if side == "over" else found.median() < target
        table.append(
            [work, _spread(found, 1), f"{side} {target}: {'met' if met else '**missed**'}"]
        )
    return f"{markdown(['Work', 'Median (range)', 'Target'], table)}\n{_method(pgo2)}"


def updates_table(speed: pd.DataFrame) -> str:
    """Ratios are taken within a round. PGO² is set against d3rlpy's CQL."""
    speed = speed.reindex(columns=speed.columns.union(["d3rlpy rate"]))
    rounds = {case: rows.set_index("seed") for case, rows in speed.groupby("case")}
    forms = [form for form in FORMS if f"{form} rate" in speed and speed[f"{form} rate"].any()]
    peak, table = _peak(rounds["peak"]), []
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
    default = rounds["peak"]["fp32 gflops"].max()
    return (
        f"{markdown(header, table)}\nThe peak is {peak:.0f} GFLOP/s. "
        f"torch's default product reaches {default:.0f}."
    )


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
    rows = speed[speed["case"] == "commands, pseudometric"]
    return (
        f"`ask` takes {(rows['ask s'] - rows['torch s']).median():.1f} s more than the "
        f"{rows['torch s'].median():.1f} s of importing torch, and `tell` takes "
        f"{rows['tell s'].median():.1f} s in all"
    )


def _peak(rounds: pd.DataFrame) -> float:
    return float(rounds.filter(["fp32 gflops", "onednn gflops"]).max().max())


def _method(rounds: pd.DataFrame) -> str:
    processors = " or ".join(rounds["processor"].unique())
    return f"Medians of {rounds.index.nunique()} rounds, on one shared {processors}."


def _rate(rates: pd.Series) -> str:
    if rates.isna().all():
        return ""
    return f"{rates.median():.{int(rates.median() < 10)}f}"


def _spread(ratios: pd.Series, decimals: int = 2) -> str:
    if ratios.isna().all():
        return ""
    median, least, most = listed(ratios.agg(["median", "min", "max"]), decimals).split(", ")
    return f"{median} ({least} to {most})"
