"""A month of the heated tank under its PI loop, as a plant historian would export it.

python examples/historian.py march.csv 2026-03-01
python examples/historian.py april.csv 2026-04-01 2026-04-11    # it fouls on that day
"""

import csv
import sys
from datetime import datetime, timedelta

import numpy as np
from heated_tank import HeatedTank, PILoop

FOULED = 0.75
WEEK, MAINTENANCE = 7 * 1440, 90  # minutes


def write_export(path: str, start: str, fouls: str | None = None) -> None:
    first = datetime.fromisoformat(start)
    tank, loop = HeatedTank(), PILoop(np.random.default_rng(first.toordinal()))
    observation = tank.reset(seed=first.toordinal())[0]
    with open(path, "w", newline="", encoding="utf-8-sig") as file:  # noqa: PTH123
        table = csv.writer(file, delimiter=";")
        table.writerows([["Tank 7, one-minute readings"], []])
        table.writerow(["Time", "TT101", "SP101", "FT102", "TV101", "Mode"])
        table.writerow(["", "°C", "°C", "m³/h", "%", ""])
        for minute in range(30 * 1440):
            now = first + timedelta(minutes=minute)
            tank.gain = FOULED if fouls and now >= datetime.fromisoformat(fouls) else 1.0
            valve, mode = loop(observation), "MAN" if loop.manual else "AUTO"
            cells = [*observation, valve]
            if minute % WEEK >= WEEK - MAINTENANCE:  # the sensors are off
                cells, mode = [0, 0, 0, 0], "MAINT"
            numbers = (f"{cell:.2f}".replace(".", ",") for cell in cells)
            table.writerow([f"{now:%d/%m/%Y %H:%M}", *numbers, mode])
            observation = tank.step(valve)[0]


if __name__ == "__main__":
    write_export(*sys.argv[1:])
