"""Draw the float64 results of `bench_spmv.py --json`. Needs matplotlib."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

BARS = {"cuSPARSE CSR": "#b0b0b0", "cuSPARSE sliced ELL": "#6e6e6e", "auto": "#1f6fb2"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    run = json.loads(options.results.read_text())
    results = run["results"]["float64"]
    figure, axes = plt.subplots(figsize=(7.5, 3.7), layout="constrained")
    for k, (name, colour) in enumerate(BARS.items()):
        speed_ups = [result["seconds"]["cuSPARSE CSR"] / result["seconds"][name] for result in results.values()]
        label = "psbd, auto" if name == "auto" else name
        bars = axes.bar(np.arange(len(results)) + 0.27 * (k - 1), speed_ups, 0.27, color=colour, label=label)
        axes.bar_label(bars, fmt="%.2f", fontsize=8)
    axes.set_xticks(range(len(results)), [f"{name}\n({result['auto']})" for name, result in results.items()])
    axes.set(ylabel="Speed-up over cuSPARSE CSR", title=f"y = Ax in float64, one {run['device']}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(y=0.1)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(options.picture, dpi=110)
