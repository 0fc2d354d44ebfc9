"""`biomass simulate --harvester` and `biomass demo --harvester`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from edge_runtime.cli.device import only_errors
from edge_runtime.cli.terminal import Cell, print_table
from edge_runtime.errors import InputError

if TYPE_CHECKING:
    from edge_runtime.harvest.messages import Advice
    from edge_runtime.sim.harvest_plant import Plant, Trace

_WARNING = "Simulated wheat, and a model trained on simulated wheat. Never use it on a real crop."
_PASS_M = 200
_DEMO_SEED, _DEMO_M, _DEMO_RAYS = 2027, 60, 6000
_DEMO_PLOT = Path("harvester-demo.svg")


def _scores(traces: Mapping[str, "Trace"]) -> None:
    from edge_runtime.sim.harvest_field import WIDTH_M

    rows: list[list[Cell]] = [
        [name, round(x.rms_error_kg_s, 2), round(x.peak_kg_s, 1), round(x.ha_h(WIDTH_M), 2)]
        for name, x in traces.items()
    ]
    print_table(["control", "RMS flow error, kg/s", "peak, kg/s", "ha/h"], rows)


def simulate_harvester(out: Path, seed: int) -> None:
    from edge_runtime.files import write_atomically
    from edge_runtime.sim.harvest import Adviser, compare
    from edge_runtime.sim.harvest_field import sow
    from edge_runtime.sim.harvest_plot import plot_svg, table_csv

    plot, table = out / "harvester.svg", out / "harvester.csv"
    if plot.exists() or table.exists():
        raise InputError(f"{out} holds a harvester's pass already. Choose another --out.")
    print(_WARNING, flush=True)
    wheat = sow(seed, _PASS_M)
    traces = compare(wheat, seed, Adviser(wheat, seed))
    write_atomically(plot, plot_svg(traces))
    write_atomically(table, table_csv(traces))
    _scores(traces)
    print(f"Flow and speed over the {wheat.length_m:g} m pass are in {plot} and {table.name}.")


@only_errors("edge_runtime")
def demo_harvester(broker: str | None) -> None:
    from edge_runtime.files import write_atomically
    from edge_runtime.messages import Topics
    from edge_runtime.sim.harvest import COMBINE, compare
    from edge_runtime.sim.harvest_field import sow
    from edge_runtime.sim.harvest_live import served
    from edge_runtime.sim.harvest_plant import STEP_S
    from edge_runtime.sim.harvest_plot import plot_svg
    from edge_runtime.sim.harvest_sensors import Sensors

    print(f"{_WARNING}\nStarting the service. The first start compiles its kernels.", flush=True)
    wheat, advised = sow(_DEMO_SEED, _DEMO_M), list[bool]()

    def listen(plant: "Plant") -> "Advice | None":
        now = cab.step(plant.travelled_m)
        advised.append(now.speed_m_s is not None)
        if len(advised) % round(2 / STEP_S) == 0:
            ahead = now.message and now.message.flow_ahead_kg_s
            numbers = (now.speed_m_s, plant.speed_m_s, ahead, plant.load_kg_s)
            cells = "".join(f"{x:13.2f}" if x else " " * 13 for x in numbers)
            print(f"{plant.time_s:4.0f}  {now.status:13}{cells}", flush=True)
        return now.message

    with served(Sensors(wheat, _DEMO_SEED, _DEMO_RAYS), broker) as (cab, url, device):
        print(f"\nA combine cuts {_DEMO_M} m, aiming for {COMBINE.target_kg_s:g} kg/s.")
        print(f"Its controller follows {Topics(device).feed_rate} at {url}:\n")
        titles = ("advised m/s", "speed m/s", "ahead kg/s", "felt kg/s")
        print(f"{'s':>4}  {'status':13}" + "".join(f"{title:>13}" for title in titles))
        traces = compare(wheat, _DEMO_SEED, listen)
    share = sum(advised) / len(advised)
    print(f"\nIt held valid advice for {share:.0%} of the pass, and used feedback for the rest.")
    if share < 0.9:
        print("This computer fell behind real time. `biomass simulate --harvester` has no clock.")
    _scores(traces)
    write_atomically(_DEMO_PLOT, plot_svg(traces))
    print(f"Flow and speed over time are in {_DEMO_PLOT}.")
