"""`doctor`: a preflight check. Each failure says what to do about it."""

import platform
import queue
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from typing import Literal

from edge_runtime.backends.select import open_stages
from edge_runtime.bundle import Bundle
from edge_runtime.config import Config
from edge_runtime.delivery.link import Link
from edge_runtime.errors import CheckError, InputError
from edge_runtime.messages import Topics
from edge_runtime.predictor import Predictor
from edge_runtime.work import load_predictors, read_bundles

_MIN_FREE_BYTES = 200 << 20
_BROKER_WAIT_S = 3


@dataclass(frozen=True)
class Finding:
    check: str
    outcome: Literal["ok", "failed", "skipped"]
    detail: str


def _versions() -> str:
    packages = ("edge-biomass", "numpy", "numba", "onnxruntime", "paho-mqtt")
    versions = (f"{name} {metadata.version(name)}" for name in packages)
    return ", ".join([f"Python {platform.python_version()} on {platform.machine()}", *versions])


class _Models:
    """Each check builds on what the one before it loaded."""

    def __init__(self, config: Config) -> None:
        self._config, self._bundles = config, list[Bundle]()
        self.predictors = list[Predictor]()

    def bundle(self) -> str:
        self._bundles = read_bundles(self._config)
        found = [
            f"{bundle.name} {bundle.hash} ({bundle.manifest.target}) matches its hashes"
            + "; trained on simulated data, so not for a crop" * bundle.manifest.model.simulated
            for bundle in self._bundles
        ]
        return "; ".join(found) or "none is needed"

    def engine(self) -> str:
        backend, cache_dir = self._config.backend, self._config.cache_dir
        names = [open_stages(bundle, backend, cache_dir)[0].name for bundle in self._bundles]
        return ", ".join(names) or "none is needed"

    def reference(self) -> str:
        self.predictors = load_predictors(self._config, self._bundles)
        found = [
            f"{a.label.name}: RMS difference {a.rms:.3g} {a.label.unit}, "
            f"limit {a.allowed('rms'):.3g}"
            for predictor in self.predictors
            for a in predictor.agreement
        ]
        return "; ".join(found) or "none is needed"


def _disk(config: Config) -> str:
    # Creating the folder here could give it an owner other than the service's.
    state_dir = config.state_dir.absolute()
    folder = next(path for path in (state_dir, *state_dir.parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise CheckError(
            f"Cannot write in {folder}: {error.strerror}. Change state_dir."
        ) from error
    free = shutil.disk_usage(folder).free
    if free < _MIN_FREE_BYTES:
        raise CheckError(
            f"Only {free >> 20} MiB are free in {folder}. Free {_MIN_FREE_BYTES >> 20}."
        )
    return f"{free / 1e9:.1f} GB free in {folder}"


def _broker(config: Config) -> str:
    """An empty message under plots/, which subscribers already take to mean no result."""
    topics, answers = Topics(config.device), queue.SimpleQueue[str | None]()
    # MQTT 3.1.1 acknowledges what it refuses, so only an echo shows that the message passed.
    if config.mqtt.version != "5":
        link = Link(config.mqtt, topics.probe, lambda _: answers.put(None))
    else:
        link = Link(config.mqtt, topics.samples if config.takes_samples else None)
        link.on_delivery = lambda _, refusal: answers.put(refusal)
    with link:
        if not link.ready.wait(_BROKER_WAIT_S):
            problem = link.problem or "it does not answer"
            raise CheckError(f"{config.mqtt.url}: {problem}. Start the broker, or correct `mqtt`.")
        link.publish(topics.probe, b"")
        try:
            refusal = answers.get(timeout=_BROKER_WAIT_S)
        except queue.Empty:
            refusal = "no answer"
    if refusal:
        raise CheckError(f"Cannot publish to {topics.probe} ({refusal}). Check the broker's ACL.")
    return f"{config.mqtt.url} takes results"


def _checks(config: Config) -> dict[str, tuple[Callable[[], str], str | None]]:
    """Each check, and the one that must pass before it."""
    models = _Models(config)
    checks: dict[str, tuple[Callable[[], str], str | None]] = {
        "versions": (_versions, None),
        "bundle": (models.bundle, None),
        "engine": (models.engine, "bundle"),
        "reference": (models.reference, "engine"),
        "disk": (partial(_disk, config), None),
        "broker": (partial(_broker, config), None),
    }
    if not config.streams:
        return checks
    from edge_runtime.preflight import Preflight

    sensors = Preflight(config)
    return checks | {
        "plan": (lambda: sensors.plan(models.predictors), "reference"),
        "sources": (sensors.sources, "plan"),
        "rates": (sensors.rates, "sources"),
        "clocks": (sensors.clocks, "rates"),
        "fix": (sensors.fix, "sources"),
        "location": (sensors.location, "sources"),
    }


def examine(config: Config) -> Iterator[Finding]:
    passed = set()
    for name, (check, needs) in _checks(config).items():
        if needs and needs not in passed:
            yield Finding(name, "skipped", f"needs the {needs} check to pass")
            continue
        try:
            finding = Finding(name, "ok", check())
            passed.add(name)
        except (InputError, CheckError) as error:
            finding = Finding(name, "failed", str(error))
        yield finding
