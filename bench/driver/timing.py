"""Times steps so that the machine's changes of speed fall on all of them alike.

A shared machine changes speed by a third within a second or two. So long steps take turns, a few
hundredths of a second at a time, each in a process of its own. Short ones run whole.
"""

import itertools
import random
from collections import defaultdict

from rows import Row, Sample
from worker import Worker

SLICE_SECONDS = 0.03


def time_round(rows: list[Row], *, sliced: bool, check: bool) -> None:
    """Gives each row a sample. `check` compares each step with its side's plain one."""
    for heat in heats(rows) if sliced else [rows]:
        # What ran just before a step changes its time, through the caches and the allocator.
        order = random.sample(heat, len(heat))
        (run_in_turns if sliced else run_whole)(order, check)
        seconds = {(row.side, row.variant): row.latest.seconds for row in heat}
        for row in heat:
            row.baseline_seconds.append(seconds[row.side, row.baseline])


def heats(rows: list[Row]) -> list[list[Row]]:
    """Groups with one row from each worker at most, and with the baselines of those rows."""
    baselines = [row for row in rows if row.variant == row.baseline]
    by_worker: dict[Worker, list[Row]] = defaultdict(list)
    for row in rows:
        if row not in baselines:
            by_worker[row.worker].append(row)
    groups = [list(filter(None, group)) for group in itertools.zip_longest(*by_worker.values())]
    return [
        group + [base for base in baselines if any(row.side == base.side for row in group)]
        for group in groups
    ]


def run_whole(rows: list[Row], check: bool) -> None:
    for row in rows:
        row.samples.append(Sample(**row.worker.ask(row.request | {"check": check})))


def run_in_turns(rows: list[Row], check: bool) -> None:
    # Slices in proportion to the steps make them all end at about the same time.
    shortest = min(row.latest.seconds for row in rows)
    running = {row: SLICE_SECONDS * row.latest.seconds / shortest for row in rows}
    for row in rows:
        row.worker.send(row.request | {"check": check})
    while running:
        for row, seconds in list(running.items()):
            if row.worker.run_slice(seconds):
                row.samples.append(Sample(**row.worker.reply()))
                del running[row]
