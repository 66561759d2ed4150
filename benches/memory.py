"""Train from a file that is several times the memory allowed, and measure the peak and the time.

    python benches/memory.py [--gigabytes 6] [--columns 32] [--limit 1G] [--kinds npy,csv]

The files are written in a temporary folder. Each fit is also run with no limit, and must give the same J.
"""

import json
import sys

from processes import arguments, run, scratch_folder

WRITE = """
import sys, numpy as np, polars as pl
kind, size, columns = sys.argv[1], float(sys.argv[2]) * 1e9, int(sys.argv[3])
random, height = np.random.default_rng(0), 4_000_000 // columns
blocks = round(size / (height * columns * (4 if kind == "npy" else 8.5)))
mixing = np.linalg.qr(random.standard_normal((columns, columns)))[0] * np.geomspace(1, 1 / 30, columns)[:, None]
slopes, targets = random.standard_normal(columns), []
with open("data." + kind, "wb") as out:
    if kind == "npy":
        header = {"descr": "<f4", "fortran_order": False, "shape": (blocks * height, columns)}
        np.lib.format.write_array_header_1_0(out, header)
    for block in range(blocks):
        x = random.standard_normal((height, columns), np.float32) @ mixing.astype(np.float32)
        targets.append((x @ slopes + random.logistic(size=height) > 0).astype(np.float32))
        if kind == "npy":
            x.tofile(out)
        else:
            pl.DataFrame(x).with_columns(y=targets[-1]).write_csv(out, include_header=block == 0, float_precision=5)
np.save("y.npy", np.concatenate(targets))
"""


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--gigabytes", default="6")
    parser.add_argument("--columns", default="32")
    parser.add_argument("--limit", default="1G")
    parser.add_argument("--kinds", default="npy,csv")
    options = parser.parse_args()
    for kind in options.kinds.split(","):
        with scratch_folder() as folder:
            run([sys.executable, "-c", WRITE, kind, options.gigabytes, options.columns], folder)
            data, target = folder / f"data.{kind}", "--target-file=y.npy" if kind == "npy" else "--target=y"
            for loss in ("squared", "logistic"):
                objectives = set()
                for limit in (options.limit, "1T"):
                    train = [options.command, "train", data.name, target, "--loss", loss, "--max-memory", limit]
                    done = run([*train, "--json", "-q"], folder)
                    fit = json.loads(done.printed)
                    objectives.add(fit["objective"])
                    print(
                        f"{kind} of {data.stat().st_size / 1e9:.1f} GB, {fit['rows']:,} rows, {loss:9}{limit:>4}:"
                        f"{done.megabytes:6.0f} MB,{done.seconds:6.1f} s, of which reading {fit['seconds']['read']:.1f}"
                        f" and {fit['passes']} passes {fit['seconds']['fit']:.1f}",
                        flush=True,
                    )
                if len(objectives) > 1:
                    sys.exit(f"the fits differ: {objectives}")


if __name__ == "__main__":
    main()
