"""Time the `downslope` command against a script using Polars and scikit-learn, as whole processes.

    python benches/files.py [--rows 1000000] [--command target/release/downslope]

It writes a table of 50 features and a target as CSV and as Parquet in a temporary folder, then trains and
predicts from each. It prints the median time and the peak memory, and checks that the results agree. Unix only.
"""

import json
import sys
from pathlib import Path

from processes import arguments, race, run, scratch_folder

WRITE = """
import sys, numpy as np, polars as pl
random = np.random.default_rng(0)
slopes, rows = random.standard_normal(50), int(sys.argv[1])
with open("data.csv", "wb") as out:
    for first in range(0, rows, 100_000):
        x = random.standard_normal((min(100_000, rows - first), 50)) * 3
        frame = pl.DataFrame(x).with_columns(y=x @ slopes + random.standard_normal(len(x)))
        frame.write_csv(out, include_header=first == 0, float_precision=5)
pl.scan_csv("data.csv").sink_parquet("data.parquet")
"""
TRAIN = """
import json, sys, polars as pl
from sklearn.linear_model import Ridge
frame = getattr(pl, "read_" + sys.argv[1])("data." + sys.argv[1])
model = Ridge(alpha=1e-8, copy_X=False).fit(frame.drop("y").to_numpy(writable=True), frame["y"].to_numpy())
json.dump([model.intercept_, *model.coef_], open("peer.json", "w"))
"""
PREDICT = """
import json, sys, polars as pl
intercept, *slopes = json.load(open("peer.json"))
score = pl.sum_horizontal(pl.col(f"column_{j}") * slope for j, slope in enumerate(slopes)) + intercept
getattr(pl, "scan_" + sys.argv[1])("data." + sys.argv[1]).select(prediction=score).sink_csv("peer.csv")
"""


def check_agreement(folder: Path) -> None:
    model, theirs = (json.loads((folder / name).read_text()) for name in ("model.json", "peer.json"))
    pairs = list(
        zip([model["intercept"], *(column["coefficient"] for column in model["columns"])], theirs, strict=True)
    )
    with open(folder / "ours.csv") as our_lines, open(folder / "peer.csv") as their_lines:
        lines = zip(our_lines, their_lines, strict=True)
        next(lines)
        if any(abs(a - b) > 1e-6 for a, b in pairs) or any(abs(float(a) - float(b)) > 1e-5 for a, b in lines):
            sys.exit("the results differ")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    ours = options.command
    with scratch_folder() as folder:
        run([sys.executable, "-c", WRITE, str(options.rows)], folder)
        for kind in ("csv", "parquet"):
            data = f"data.{kind}"
            tasks = {
                "train": ([ours, "train", data, "--target", "y", "-q", "-o", "model.json"], TRAIN),
                "predict": ([ours, "predict", "model.json", data, "-o", "ours.csv"], PREDICT),
            }
            for task, (command, script) in tasks.items():
                line = race(command, "Polars", [sys.executable, "-c", script, kind], folder, options.rounds)
                print(f"{task:8}{kind:8}{(folder / data).stat().st_size / 1e6:6.0f} MB:  {line}", flush=True)
            check_agreement(folder)


if __name__ == "__main__":
    main()
