"""`doctor`: a preflight check. Each failure says what to do about it."""

import platform
import queue
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

from edge_runtime.backends.select import open_stages
from edge_runtime.bundle import read_bundle
from edge_runtime.config import Config
from edge_runtime.delivery.link import Link
from edge_runtime.errors import CheckError, InputError
from edge_runtime.messages import Topics
from edge_runtime.predictor import Predictor

_MIN_FREE_BYTES = 200 << 20
_BROKER_WAIT_S = 3


@dataclass(frozen=True)
class Finding:
    check: str
    outcome: Literal["ok", "failed", "skipped"]
    detail: str


def _versions(_: Config) -> str:
    packages = ("edge-biomass", "numpy", "numba", "onnxruntime", "paho-mqtt")
    versions = (f"{name} {metadata.version(name)}" for name in packages)
    return ", ".join([f"Python {platform.python_version()} on {platform.machine()}", *versions])


def _bundle(config: Config) -> str:
    bundle = read_bundle(config.bundle[0])
    manifest = bundle.manifest
    warning = "; trained on simulated data, so not for a crop" if manifest.model.simulated else ""
    return f"{bundle.name} {bundle.hash} ({manifest.target}) matches its hashes{warning}"


def _engine(config: Config) -> str:
    return open_stages(read_bundle(config.bundle[0]), config.backend, config.cache_dir)[0].name


def _reference(config: Config) -> str:
    predictor = Predictor(config.bundle[0], config, config.backend, config.cache_dir)
    return "; ".join(
        f"{a.label.name}: RMS difference {a.rms:.3g} {a.label.unit}, limit {a.allowed('rms'):.3g}"
        for a in predictor.agreement
    )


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
        link = Link(config.mqtt, topics.samples)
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


# Each check, and the one that must pass before it.
_CHECKS: dict[str, tuple[Callable[[Config], str], str | None]] = {
    "versions": (_versions, None),
    "bundle": (_bundle, None),
    "engine": (_engine, "bundle"),
    "reference": (_reference, "engine"),
    "disk": (_disk, None),
    "broker": (_broker, None),
}


def examine(config: Config) -> Iterator[Finding]:
    passed = set()
    for name, (check, needs) in _CHECKS.items():
        if needs and needs not in passed:
            yield Finding(name, "skipped", f"needs the {needs} check to pass")
            continue
        try:
            finding = Finding(name, "ok", check(config))
            passed.add(name)
        except (InputError, CheckError) as error:
            finding = Finding(name, "failed", str(error))
        yield finding
