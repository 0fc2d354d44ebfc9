import contextlib
import csv
import functools
import io
import os
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import pytest

from edge_runtime.cli.main import main
from edge_runtime.sim.datasets import write_dataset
from edge_runtime.sim.trial import BUNDLE
from tests.quick import QUICK
from tests.rig import Mosquitto

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
DATA = Path(
    os.environ.get("BIOMASS_TEST_DATA", Path(__file__).parents[2] / "shared/data")
).resolve()
# For each kind of preprocessing: the simulated set, its label and the label's unit.
SIMULATED = {
    "cloud": ("wheat", "agb", "g/m2"),
    "photo": ("sward", "agb", "g/m2"),
    "silhouette": ("pots", "dry", "g/plant"),
    "bands": ("orchard", "yield", "kg/tree"),
}


def pytest_configure():
    # With a worker on each core, OpenMP's threads would spend their time waiting for each other.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not os.environ.get("BIOMASS_REQUIRE_GPU"):
        from edge_runtime.backends.tensorrt import load_tensorrt
        from edge_runtime.errors import InputError

        try:
            load_tensorrt()
        except InputError:
            pytest.skip("needs an NVIDIA GPU with TensorRT; see `make gpu-check`")


@pytest.fixture(scope="session", autouse=True)
def _scratch_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        patch.setenv("XDG_CACHE_HOME", str(Path.cwd() / "cache"))
        yield


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip(f"no real data in {DATA}; set BIOMASS_TEST_DATA")
    return DATA


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))


@pytest.fixture(scope="session")
def biomass():
    """The command line, in this process."""

    def run(*args, code=0):
        if args[0] in ("train", "export", "compare", "tune", "evaluate", "explain"):
            pytest.importorskip("torch")
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            outcome = Outcome(main(list(map(str, args))), out.getvalue(), err.getvalue())
        assert outcome.code == code, outcome
        return outcome

    return run


@pytest.fixture(scope="session")
def table_of(tmp_path_factory):
    """The label table of 24 simulated samples of a kind."""
    return functools.cache(
        lambda kind: write_dataset(tmp_path_factory.mktemp(kind), kind, 24, 7, 4000)
    )


@pytest.fixture(scope="session")
def trial(table_of):
    return table_of("wheat")


@pytest.fixture(scope="session")
def run_of(table_of, tmp_path_factory):
    pytest.importorskip("torch")
    from edge_train.recipe import load_recipe
    from edge_train.request import Request
    from edge_train.training import train

    @functools.cache
    def trained(recipe, *settings):
        kind, label, unit = SIMULATED[load_recipe(recipe).preprocess.kind]
        request = Request(
            table_of(kind), [label], [unit], recipe, [*QUICK.get(recipe, []), *settings]
        )
        return train(request, tmp_path_factory.mktemp(recipe))

    return trained


@pytest.fixture(scope="session")
def bundle_of(run_of, tmp_path_factory):
    from edge_export.exporting import export
    from edge_export.options import ExportOptions

    @functools.cache
    def exported(recipe, target="cpu-fp32", *settings):
        path = tmp_path_factory.mktemp("bundle") / "wheat.bundle"
        export(run_of(recipe, *settings), path, ExportOptions(target=target))
        return path

    return exported


@pytest.fixture(scope="session")
def wheat():
    """A model of simulated wheat in plots of 1 x 1 m, at 20,000 points."""
    return BUNDLE


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as started:
        yield started
