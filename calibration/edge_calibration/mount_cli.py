"""`biomass calibrate mount`."""

import argparse
from pathlib import Path

from edge_runtime.cli.parsing import Commands, add_command


def register(commands: Commands) -> None:
    summary = "Find a LiDAR's boresight and time lag from crossing flight lines"
    parser = add_command(commands, "mount", summary, _mount)
    parser.add_argument("config", type=Path, metavar="CONFIG")
    parser.add_argument(
        "recording", type=Path, nargs="?", metavar="RECORDING", help="default: the config's sources"
    )


def _mount(args: argparse.Namespace) -> None:
    from edge_calibration.mount import calibrate_mount
    from edge_runtime.config import load_config
    from edge_runtime.sources.settings import RecordingSource

    config = load_config(args.config)
    if args.recording:
        recording = RecordingSource(type="recording", file=args.recording)
        config = config.model_copy(update={"sources": (recording,)})
    fit = calibrate_mount(config)
    *angles, lag_s = fit.errors
    print(f"The correction moves {fit.points:,} points in the overlaps by {fit.moved_m:.2f} m.")
    print(f"Their scatter in height goes from {fit.before_m:.3f} to {fit.after_m:.3f} m.")
    print(f"Put these in the `lidar` section of {args.config}:\n")
    boresight = ", ".join(f"{angle:.2f}" for angle in fit.lidar.boresight_deg)
    print(f"  boresight_deg: [{boresight}]  # +/- {', '.join(f'{x:.2f}' for x in angles)}")
    print(f"  lag_s: {fit.lidar.lag_s:.4f}  # +/- {lag_s:.4f}")
