"""ROS topics: live through Zenoh, or from a recording."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from edge_runtime.errors import InputError
from edge_runtime.schema import nearest
from edge_runtime.sources.bags import Topic, open_bag, parts_of, topics_of
from edge_runtime.sources.inlet import POLL_S, Inlet, Listener
from edge_runtime.sources.packets import Raw
from edge_runtime.sources.ros_messages import RosDecoder, gives, typestore, unusable
from edge_runtime.sources.settings import RosSource

decoder = RosDecoder
# zenoh-bridge-ros2dds names a topic's type only here, with "§" for each "/".
_BRIDGED_PUBLISHERS = "@/*/@ros2_lv/MP/*/*/**"


def _check_crs(settings: RosSource) -> None:
    if settings.odometry_crs:
        import pyproj

        with suppress(pyproj.exceptions.CRSError):
            crs = pyproj.CRS(settings.odometry_crs)
            if crs.is_projected and crs.axis_info[0].unit_conversion_factor == 1:
                return
        raise InputError("odometry_crs must be a projected CRS in metres, such as EPSG:32611.")


def _chosen(settings: RosSource, topics: dict[str, Topic]) -> dict[str, str]:
    """The channel for each topic to read."""
    options = settings.decoding()
    names = {"/" + name.lstrip("/"): name for name in topics}
    for name in settings.topics:
        if name not in names:
            raise InputError(f"{settings.file} has no topic {name}. {nearest(name, names)}")
        if not gives(topics[names[name]].kind, options):
            raise InputError(f"{settings.file}: {unusable(name, topics[names[name]].kind)}.")
    wanted = [names[name] for name in settings.topics] or [n for n in topics if topics[n].messages]
    givers: dict[str, list[str]] = {}
    for name in wanted:
        for role in gives(topics[name].kind, options):
            givers.setdefault(role, []).append(name)
    for role, rivals in givers.items():
        if len(rivals) > 1:
            raise InputError(
                f"{settings.file}: {', '.join(rivals)} all give {role}. List in `topics` those "
                "to use, with at most one of each kind in a source."
            )
    return {n: f"{topics[n].encoding} {topics[n].kind} {n}" for (n,) in givers.values()}


def read(settings: RosSource) -> Iterator[Raw]:
    assert settings.file
    _check_crs(settings)
    channels = _chosen(settings, topics_of(settings.file))
    for part in parts_of(settings.file) if channels else ():
        with open_bag(part) as bag:
            for topic, time_ns, data in bag.entries(channels):
                yield channels[topic], time_ns, data


def _zenoh_config(settings: RosSource) -> Any:
    import zenoh

    config = zenoh.Config()
    choices = {
        # A client needs no link to each node: the router that it calls forwards to it.
        "mode": "peer" if settings.listen else "client",
        "connect/endpoints": settings.connect,
        "listen/endpoints": settings.listen,
        "scouting/multicast/enabled": settings.scouting,
        "scouting/gossip/enabled": settings.scouting,
    }
    try:
        for key, value in choices.items():
            config.insert_json5(key, json.dumps(value))
    except zenoh.ZError as error:
        raise InputError("Write each Zenoh endpoint like tcp/127.0.0.1:7447.") from error
    return config


def _subscribe(session: Any, settings: RosSource, inlet: Inlet) -> list[Any]:
    """Callbacks are called on Zenoh's threads, so that a message is stamped as it comes."""
    from zenoh.handlers import Callback

    bridged: dict[str, str] = {}

    def announced(sample: Any) -> None:
        topic, kind = (part.replace("§", "/") for part in str(sample.key_expr).split("/")[4:6])
        if "/" + topic in settings.topics:
            bridged[topic] = kind

    def from_bridge(sample: Any) -> None:
        topic = str(sample.key_expr)
        if topic in bridged:
            inlet.put(f"cdr {bridged[topic]} /{topic}", sample.payload.to_bytes())
        else:
            inlet.report(f"no bridge has said what type /{topic} is")

    def from_rmw(sample: Any) -> None:
        _, *topic, kind, _ = str(sample.key_expr).split("/")
        if "::msg::dds_::" in kind:  # Otherwise it is a longer topic's, from a bridge.
            kind = kind.replace("::dds_::", "/").replace("::", "/").removesuffix("_")
            inlet.put(f"cdr {kind} /{'/'.join(topic)}", sample.payload.to_bytes())

    liveliness = session.liveliness()
    held = [liveliness.declare_subscriber(_BRIDGED_PUBLISHERS, announced, history=True)]
    for topic in settings.topics:
        for key, call in (topic[1:], from_bridge), (f"{settings.domain}{topic}/*/*", from_rmw):
            held.append(session.declare_subscriber(key, Callback(call, indirect=False)))
    return held


def listener(settings: RosSource) -> Listener:
    import zenoh

    _check_crs(settings)
    config = _zenoh_config(settings)
    typestore("cdr")  # It is slow to build, and would make the first messages late.

    def listen(inlet: Inlet) -> None:
        try:
            session = zenoh.open(config)
        except zenoh.ZError as error:
            places = ", ".join((*settings.connect, *settings.listen))
            raise OSError(f"Zenoh cannot open {places}") from error
        with session:
            held = _subscribe(session, settings, inlet)
            inlet.connected()
            while not inlet.stopping.wait(POLL_S):
                if not (settings.listen or session.info.routers_zid() or session.info.peers_zid()):
                    raise OSError("the link to Zenoh was lost")
            held.clear()

    return listen
