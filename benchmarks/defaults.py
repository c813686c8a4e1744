"""Whether centring Q, and slowing its updates of the shared part, pay outside the five domains.

The tasks are Pendulum's random and narrow logs, and the changed plant after its queries.
PGO2_TEST_DATA is as for real_logs.py. Every variant's narrow log is the default policy's.

The rule for seeds 214 to 225 of the random log, set before they ran: an addition pays if more seeds
end under race.py's −175 without it than with it, at p < 0.05 in Fisher's one-sided exact test.
That leaves the rate undecided, so it has a second and last test, also set before it ran: seeds 226
to 265 on their own, at p < 0.025.
"""

from functools import partial
from pathlib import Path

import changed_plant
import real_logs
from cells import Cells, command_line, print_table

DEFAULT = "pgo2"
VARIANTS = {
    DEFAULT: [],
    "not centred": ["model.centred=false"],
    "full rate": ["algo.shared_lr_share=1"],
}


def measure(work: Path, task: str, variant: str, seed: int) -> dict[str, float]:
    own, settings = work / variant, VARIANTS[variant]
    own.mkdir(exist_ok=True)
    if task == "plant":
        return {"return": changed_plant.measure(own, seed, "changed", *settings)["after"]}
    if task == "random":
        return {"return": real_logs.real_log(own, "Pendulum, random", seed, *settings)["return"]}
    log = real_logs.write_narrow_log(work / DEFAULT, seed)
    results = real_logs.offline(own / f"narrow-{seed}", "Pendulum-v1", log, seed, *settings)
    return {"return": real_logs.figures(results)["return"]}


def main() -> None:
    arguments = command_line(__doc__, [210, 211, 212, 213], ["random", "narrow", "plant"], VARIANTS)
    cells = Cells("defaults", arguments)
    table = []
    for task in arguments.tasks:
        for variant in arguments.variants:
            row = f"{task}: {variant}"
            for seed in arguments.seeds:
                cells.fill(row, seed, partial(measure, cells.work, task, variant, seed))
            returns = (cells.read()[row][str(seed)]["return"] for seed in arguments.seeds)
            table.append([task, variant, ", ".join(map(str, returns))])
    print_table(["Task", "Variant", "Return, by seed"], table)


if __name__ == "__main__":
    main()
