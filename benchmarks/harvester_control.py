"""Flow error and area per hour of a simulated harvester, on advice and on feedback alone.

The advice, its model and its follower never met these fields. The feedback controllers' gains are
searched on the very fields that score them, which favours them. Nothing here depends on timing.
"""

import sys
from dataclasses import fields, replace

import numpy as np
from scipy.optimize import minimize

from edge_runtime.cli.terminal import print_table
from edge_runtime.sim.harvest import COMBINE, Adviser
from edge_runtime.sim.harvest_control import Follower, Observer, Pid
from edge_runtime.sim.harvest_field import WIDTH_M, sow
from edge_runtime.sim.harvest_plant import Plant

LENGTH_M = 150
CASES = {  # the fields' seeds, the machine, and the size of the crop's patches in metres
    "usual": (range(101, 109), COMBINE, 40),
    "load felt after 0.5 s": (range(111, 114), replace(COMBINE, transport_s=0.5), 40),
    "patches of 120 m": (range(121, 124), COMBINE, 120),
}


def rms(traces):
    return float(np.sqrt(np.mean([trace.rms_error_kg_s**2 for trace in traces])))


def tuned(kind, drive):
    """The passes of the best gains that a search from the defaults finds."""
    start = np.log([x.default for x in fields(kind) if not x.name.startswith("_")])
    steps = np.diag([0.5] * (len(start) - 1) + [0.02])  # The last gain is the aim.
    simplex = start + np.vstack([np.zeros(len(start)), steps])

    def passes(logs):
        return drive(lambda *_: kind(*np.exp(logs).tolist()))

    options = {"initial_simplex": simplex, "maxfev": 300, "xatol": 0.05, "fatol": 0.001}
    best = minimize(lambda x: rms(passes(x)), start, method="Nelder-Mead", options=options)
    return passes(best.x)


def steady(wheat, _):
    """The speed that gives the target on average, with the field's mean known beforehand."""
    speed_m_s = COMBINE.target_kg_s / wheat.intake_kg_m.mean()
    return lambda _: speed_m_s


def score(case):
    seeds, combine, range_m = CASES[case]
    wheats = {seed: sow(seed, LENGTH_M, range_m) for seed in seeds}

    def drive(make):
        return [Plant(combine, x.intake_kg_m, n).drive(make(x, n)) for n, x in wheats.items()]

    runs = {"advice, trimmed": drive(lambda wheat, seed: Follower(Adviser(wheat, seed)))}
    if case == "usual":
        plain = {"trust": 0, "integral_per_s": 0, "overdrive": 0}
        runs["advice as it is"] = drive(lambda wheat, seed: Follower(Adviser(wheat, seed), **plain))
    runs["feedback, predictor"], runs["feedback, PID"] = tuned(Observer, drive), tuned(Pid, drive)
    runs["constant speed"] = drive(steady)
    best = min(runs["feedback, predictor"], runs["feedback, PID"], key=rms)
    rows = []
    for name, traces in runs.items():
        each = [a.rms_error_kg_s / b.rms_error_kg_s for a, b in zip(traces, best, strict=True)]
        ha_h = len(traces) / sum(1 / trace.ha_h(WIDTH_M) for trace in traces)
        peak = float(np.mean([trace.peak_kg_s for trace in traces]))
        spread = f"{min(each):.2f} to {max(each):.2f}"
        rows.append([name, rms(traces), rms(traces) / rms(best), spread, peak, ha_h])
    print(f"{case}: {len(seeds)} simulated passes, aiming for {combine.target_kg_s:g} kg/s")
    print_table(["control", "RMS kg/s", "of best feedback", "by field", "peak kg/s", "ha/h"], rows)
    sys.stdout.flush()


if __name__ == "__main__":
    for name in CASES:
        score(name)
