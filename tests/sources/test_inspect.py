import json

import pytest

from tests.sources import feeds

STREAMS = ("lidar", "mavlink", "nmea", "ros")


def counts(name, told):
    """What `inspect` must count in a file, from the facts that other readers found in it."""
    kind = name.partition("/")[0]
    if kind == "lidar":
        return {"points": told.get("frames", [told])[0]["finite_points"], "scans": told["scans"]}
    if kind == "mavlink":
        return {"fixes": told["positions"] - told["zero_positions"], "attitudes": told["attitudes"]}
    if kind == "nmea":
        return {"fixes": told["fixes"]}
    topics = told["topics"].values()
    clouds = [t[end] for t in topics if "PointCloud2" in t["type"] for end in ("first", "last")]
    scans = clouds or told.get("scans", {}).get("scans", [])
    return {
        "points": sum(scan["points"] - scan.get("all_zero_points", 0) for scan in scans),
        "frames": sum(t["count"] for t in topics if t["type"].endswith("Image")),
        "fixes": sum(t["count"] for t in topics if t["type"].endswith("NavSatFix")),
    }


@pytest.mark.parametrize("folder", STREAMS)
def test_inspect_counts_what_each_real_capture_log_and_bag_holds(data, biomass, folder):
    paths = [path for path in (data / "formats" / folder).iterdir() if path.suffix != ".json"]
    assert paths
    for path in paths:
        name = f"{folder}/{path.name}" + "/" * path.is_dir()
        want = counts(name, feeds.expected(data, name))
        found = json.loads(biomass("inspect", path, "--json").out)
        assert {key: found[key] for key in want} == want and any(want.values()), name
