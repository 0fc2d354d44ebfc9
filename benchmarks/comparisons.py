"""The tables of docs/comparisons.md. The schedules were fixed beforehand, to fit half an hour.

Name some of pasture, forest and tundra to run only those.
"""

import sys
from dataclasses import replace

from benchmarks.common import use_one_core
from benchmarks.runs import CLOUDS, FOLDER, PASTURE
from edge_runtime.cli.terminal import progress_bars
from edge_train.comparison.comparing import compare
from edge_train.comparison.entries import Lineup
from edge_train.comparison.terminal import print_comparison

_NETWORKS = ["bmp-net", "pointnet", "pointnet2", "dgcnn", "pointmixer", "point-transformer"]
_CLOUD_LINEUP = Lineup(
    ["height-profile", "voxel-index", *_NETWORKS, "pointnext"], ["focal-l1", "pscdr"], repeats=2
)
_POINTS_ALONE = ["points=256", "statistics=false"]
COMPARISONS = {
    "pasture": (
        replace(
            PASTURE,
            settings=["epochs=12", "bioumixer:size=64", "backbone:size=96"],
            group="Sampling_Date",
        ),
        Lineup(
            ["dinov2-ridge", "bioumixer", "backbone"],
            ["focal-l1", "scdr", "conr", "rnc"],
            repeats=2,
        ),
    ),
    "forest": (replace(CLOUDS["forest"], settings=[*_POINTS_ALONE, "epochs=10"]), _CLOUD_LINEUP),
    "tundra": (
        replace(CLOUDS["tundra"], settings=[*_POINTS_ALONE, "epochs=20"]),
        replace(_CLOUD_LINEUP, repeats=1),
    ),
}

if __name__ == "__main__":
    use_one_core()
    for name in sys.argv[1:] or COMPARISONS:
        with progress_bars() as progress:
            comparison = compare(*COMPARISONS[name], FOLDER / f"compare-{name}", progress)
        print_comparison(comparison)
