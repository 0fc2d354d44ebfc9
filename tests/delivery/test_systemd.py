import os
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest

from edge_runtime.config import load_config
from tests.fleet import ROOT, Script, mqtt_of, process, station_process, vehicle
from tests.rig import BIOMASS, PATIENCE_S, Mosquitto, write_config

SYSTEMD = ROOT / "systemd"
needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


@needs_systemd
@pytest.mark.parametrize("unit", sorted(SYSTEMD.glob("*.service")), ids=lambda path: path.stem)
def test_a_unit_is_valid_and_hardened(unit):
    verified = run("systemd-analyze", "verify", "--recursive-errors=no", unit)
    assert (verified.returncode, verified.stderr) == (0, "")
    report = run("systemd-analyze", "security", "--offline=true", unit).stdout
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) <= 4.0


@pytest.mark.parametrize("example", sorted(SYSTEMD.glob("*.yaml")), ids=lambda path: path.stem)
def test_an_example_loads_and_writes_only_where_its_unit_may(example):
    config = load_config(example)
    written = [config.state_dir, config.samples, config.record and config.record.folder]
    assert all(path.is_relative_to("/var/lib/edge-biomass") for path in written if path)
    assert example.stem in run(SYSTEMD / "install.sh", "--help").stdout


@contextmanager
def systemd(monkeypatch, address):
    """The socket that systemd would listen on."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(address.replace("@", "\0"))
        listener.settimeout(PATIENCE_S)
        monkeypatch.setenv("NOTIFY_SOCKET", address)
        monkeypatch.setenv("WATCHDOG_USEC", "400000")
        yield listener


def heard(listener, word):
    while word not in (lines := listener.recv(4096).decode().splitlines()):
        pass
    return lines


@pytest.mark.parametrize("role", ["service", "station"])
def test_it_is_ready_with_no_broker_and_feeds_the_watchdog(tmp_path, monkeypatch, wheat, role):
    absent = Mosquitto(tmp_path)
    with systemd(monkeypatch, f"@biomass-{absent.port}") as listener:
        if role == "service":
            started = process(*BIOMASS, "run", write_config(tmp_path, wheat, absent))
        else:
            started = station_process(tmp_path, absent)
        with started as running:
            ready, status = listener.recv(4096).decode().splitlines()
            assert ready == "READY=1"
            assert ("model wheat" if role == "service" else "http://127.0.0.1:") in status
            assert [listener.recv(4096) for _ in range(3)] == [b"WATCHDOG=1"] * 3
            running.send_signal(signal.SIGTERM)
            heard(listener, "STOPPING=1")
            assert running.wait(PATIENCE_S) == 0


@pytest.mark.parametrize("part", ["worker", "courier"])
def test_a_thread_that_hangs_starves_the_watchdog(tmp_path, monkeypatch, broker, part):
    hang, hung, release = threading.Event(), threading.Event(), threading.Event()
    job = Script()
    method = {"worker": "step", "courier": "health"}[part]
    usual = getattr(job, method)

    def hanging(*args):
        if hang.is_set():
            hung.set()
            release.wait()
        return usual(*args)

    setattr(job, method, hanging)
    monkeypatch.setattr("edge_runtime.delivery.courier._STATUS_EVERY_S", 0.1)
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.
    with systemd(monkeypatch, "notify") as listener, vehicle(tmp_path, mqtt_of(broker), job=job):
        try:
            heard(listener, "WATCHDOG=1")
            hang.set()
            assert hung.wait(PATIENCE_S)
            listener.settimeout(0.6)
            with pytest.raises(TimeoutError):  # A few may have been on their way.
                for _ in range(20):
                    listener.recv(4096)
                    time.sleep(0.01)
        finally:
            release.set()
        listener.settimeout(PATIENCE_S)
        heard(listener, "WATCHDOG=1")


MOCK_PYTHON = """#!/bin/sh
echo "$@" >> "$CALLS"
if [ "$2" = venv ]; then
    for folder; do :; done
    mkdir -p "$folder/bin" && cp "$0" "$folder/bin/python"
fi
"""


@pytest.fixture
def install(tmp_path):
    """The installer, into an image. Python is a mock that only notes its calls."""
    if os.geteuid():
        pytest.skip("systemd-sysusers needs root, even for an image")
    python = tmp_path / "python"
    python.write_text(MOCK_PYTHON)
    python.chmod(0o755)
    (tmp_path / "an image/etc").mkdir(parents=True)
    env = os.environ | {"PYTHON": str(python), "CALLS": str(tmp_path / "calls")}
    return lambda *args: run(
        SYSTEMD / "install.sh", *args, "--root", tmp_path / "an image", env=env
    )


@needs_systemd
def test_the_installer_sets_up_both_roles_and_keeps_what_was_edited(tmp_path, install):
    etc = tmp_path / "an image/etc"
    assert install("device").returncode == 0
    assert re.fullmatch("device-[0-9a-f]{4}", load_config(etc / "edge-biomass/device.yaml").device)
    for name in ("device.yaml", "mqtt-password"):
        (etc / "edge-biomass" / name).write_text("mine")
    assert [install(role).returncode for role in ("station", "lidar-drone")] == [0, 0]
    assert {(etc / "edge-biomass" / x).read_text() for x in ("device.yaml", "mqtt-password")} == {
        "mine"
    }
    assert (etc / "edge-biomass/mqtt-password").stat().st_mode & 0o777 == 0o600
    assert (etc / "edge-biomass/device.yaml").stat().st_mode & 0o777 == 0o640
    assert re.search(r"^dialout:.*edge-biomass$", (etc / "group").read_text(), re.M)
    for unit in SYSTEMD.glob("*.service"):
        assert (etc / "systemd/system/multi-user.target.wants" / unit.name).is_symlink()
        user = re.search(r"^User=(.*)", unit.read_text(), re.M)[1]
        assert f"{user}:x:" in (etc / "passwd").read_text()
        for path in re.findall(r"/etc/(edge-biomass/\S+)", unit.read_text()):
            assert (etc / path).exists()
    wanted = re.findall(r"pip install (.*)", (tmp_path / "calls").read_text())
    assert wanted == [f"{ROOT.resolve()}{x}" for x in ("[geo]", "", "[geo,lidar,position]")]


@needs_systemd
def test_the_installer_knows_jetpack(tmp_path, install):
    release = tmp_path / "an image/etc/nv_tegra_release"
    release.write_text("# R36 (release), REVISION: 3.0, GCID: 1, BOARD: generic\n")
    old = install("device")
    assert (old.returncode, "JetPack 6.1 or later" in old.stderr) == (2, True)
    release.write_text("# R36 (release), REVISION: 4.0, GCID: 1, BOARD: generic\n")
    assert install("device", "--extras", "ouster").returncode == 0
    calls = (tmp_path / "calls").read_text()
    assert "venv --system-site-packages" in calls
    assert "[geo,tensorrt,lidar,ros] numpy<2" in calls
    assert "--no-deps ouster-sdk" in calls
