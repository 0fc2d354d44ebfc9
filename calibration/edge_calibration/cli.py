"""`biomass calibrate`."""

from edge_calibration import field_cli, mount_cli
from edge_runtime.cli.parsing import Commands


def register(commands: Commands) -> None:
    summary = "Correct a model with cut samples, or a sensor's mount with crossing lines"
    parser = commands.add_parser("calibrate", help=summary, description=f"{summary}.")
    subcommands = parser.add_subparsers(title="commands", metavar="WHAT", required=True)
    field_cli.register(subcommands)
    mount_cli.register(subcommands)
