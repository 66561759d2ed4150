"""Run the corpus, and compare its passes and times with the recorded ones.

cd python/tests && python -m corpus [--seeds 0:1386] [--device gpu] [--record]
"""

import argparse
import csv
import sys
from collections import Counter
from pathlib import Path
from statistics import geometric_mean

from .problems import make
from .trial import GOOD, run


def seeds(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end)) if end else map(int, text.split(","))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=seeds, default="0:1386", help="FIRST:END, or a list with commas")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--file", type=Path, default=Path(__file__).with_name("recorded.csv"))
    parser.add_argument("--record", action="store_true", help="write the file instead of comparing with it")
    options = parser.parse_args()

    outcomes = {}
    for seed in options.seeds:
        outcomes[seed] = outcome = run(problem := make(seed), options.device)
        if outcome.verdict not in GOOD:
            print(f"{seed} {outcome.verdict}: {problem}; {outcome.passes} passes; {outcome.detail}", flush=True)
    print(dict(Counter(outcome.verdict for outcome in outcomes.values())))
    if options.record:
        lines = (f"{seed},{own.verdict},{own.passes},{1e3 * own.seconds:.3g}\n" for seed, own in outcomes.items())
        options.file.write_text("seed,verdict,passes,milliseconds\n" + "".join(lines))
    else:
        recorded = (row for row in csv.DictReader(options.file.read_text().splitlines()) if row["verdict"] in GOOD)
        pairs = [(outcomes[int(row["seed"])], row) for row in recorded if int(row["seed"]) in outcomes]
        if pairs := [pair for pair in pairs if pair[0].verdict in GOOD]:
            passes = geometric_mean(own.passes / int(row["passes"]) for own, row in pairs)
            times = geometric_mean(1e3 * own.seconds / float(row["milliseconds"]) for own, row in pairs)
            print(f"Against the record, on {len(pairs)} problems: {passes:.2f} of the passes, {times:.2f} of the time")
    sys.exit(any(outcome.verdict == "FALSE" for outcome in outcomes.values()))


main()
