"""Beside the peers, in one run. It needs their environment: `make benchmarks`."""

import pathlib
import sys
import tempfile

import numpy as np

from . import mmd_job
from .peers.inference import TOOLS as INFERENCE_TOOLS
from .peers.mmd import APPROXIMATE, TOOLS
from .report import ROOT, in_fresh_process, table

SHAPES = [(200, 250, 1), (100, 1000, 1), (100, 1000, 2), (100, 1000, 16), (100, 500, 256)]
# Nothing was tuned on these.
OTHER_SHAPES = [(150, 1200, 3), (60, 1500, 10)]
DATA_SETS = 50
OURS = ["rankjax, exact", "rankjax, default"]
EVERY_TOOL = [*OURS, *TOOLS, *APPROXIMATE]


def measure(shape, path):
    np.savez(path, *mmd_job.peers_inputs(*shape))
    results = {tool: in_fresh_process("mmd_job", tool, *shape, path) for tool in EVERY_TOOL}
    exact = np.array(results[OURS[0]]["z"])
    for tool in TOOLS:
        np.testing.assert_allclose(results[tool]["z"], exact, atol=2e-5, err_msg=tool)
    return results


def mmd():
    shapes = SHAPES + OTHER_SHAPES
    with tempfile.TemporaryDirectory() as folder:
        results = [measure(shape, pathlib.Path(folder) / "inputs.npz") for shape in shapes]
    labels = [", ".join(map(str, shape)) for shape in shapes]
    for title, field, unit in [
        ("Warm, ms", "warm", 1e3),
        ("First call, s", "first", 1),
        ("Peak memory, MB", "memory", 1),
    ]:
        rows = [(tool, *(unit * r[tool][field] for r in results)) for tool in EVERY_TOOL]
        if field == "warm":
            best = np.array([min(r[tool]["warm"] for tool in TOOLS) for r in results])
            exact, default = (np.array([r[tool]["warm"] for r in results]) for tool in OURS)
            floors = np.array([mmd_job.floor(*shape) for shape in shapes])
            rows += [
                ("Hardware floor", *1e3 * floors),
                ("Fastest peer / exact", *best / exact),
                ("Exact / floor", *exact / floors),
                ("Fastest peer / default", *best / default),
                *(
                    (f"{x} / default", *[r[x]["warm"] for r in results] / default)
                    for x in APPROXIMATE
                ),
            ]
        table(f"One MMD rank. {title}", ["m, n, d", *labels], rows)
    draw(results, labels)


def draw(results, labels):
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(
        1, len(labels), figsize=(13, 3), sharey=True, layout="constrained"
    )
    for ax, result, label in zip(panels, results, labels, strict=True):
        colours = ["#0072B2" if tool in OURS else "#999999" for tool in result]
        ax.barh(list(result), [1e3 * r["warm"] for r in result.values()], color=colours, log=True)
        ax.set(title=label, xlabel="ms for one rank", xlim=(0.3, 1e4))
    figure.suptitle("m, n, d")
    panels[0].invert_yaxis()
    figure.savefig(ROOT / "docs" / "mmd-speed.png", dpi=90)


def inference():
    def row(tool):
        r = in_fresh_process("peers.inference", tool, DATA_SETS)
        costs = r["simulations"], r["cpu"], r["first"], r["warm"], r["memory"]
        return tool, *costs, r["widths"], r["coverage"]

    header = ["Tool", "Simulations", "First, CPU s", "First, wall s", "New data, wall s", "Peak MB"]
    header += ["Median widths of A, B, g, k", "Coverage, %"]
    table(f"g-and-k, {DATA_SETS} data sets", header, map(row, INFERENCE_TOOLS))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["mmd", "inference"]:
        {"mmd": mmd, "inference": inference}[part]()
