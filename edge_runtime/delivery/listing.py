"""Reading results straight from a device's store, whether or not the service is running."""

import json
from contextlib import closing

from edge_runtime.config import Config
from edge_runtime.delivery.store import STORE, Store
from edge_runtime.errors import InputError
from edge_runtime.messages import Topics
from edge_runtime.schema import nearest
from edge_runtime.station.table import Row, with_unfinished


def read_survey(config: Config, name: str | None = None) -> tuple[str, list[Row]]:
    """A survey's name, its current results, and its unfinished plots. By default, the latest."""
    if not (config.state_dir / STORE).exists():
        raise InputError(f"{config.state_dir} holds no results. Run the service first.")
    with closing(Store(config.state_dir, Topics(config.device))) as store:
        surveys = store.surveys()
        if name is not None and name not in surveys:
            raise InputError(f"This device has no survey '{name}'. {nearest(name, surveys)}")
        name = name or surveys[-1]
        outlines = json.loads(store.survey_json(name))["outlines"]
        results = store.current(name)
    shapes = {outline["plot_id"]: json.dumps(outline["geometry"]) for outline in outlines}
    models = [path.stem for path in config.bundle] if name == surveys[-1] else []
    return name, with_unfinished(config.device, name, results, shapes, models)
