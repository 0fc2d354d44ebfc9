from pathlib import Path

import pytest

from edge_runtime.config import load_config
from edge_runtime.errors import InputError

SMALLEST = """device: 007
bundle: wheat.bundle
state_dir: state
mqtt:
  url: mqtt://127.0.0.1:1883
sources:
  - type: mqtt
"""


def test_paths_start_at_the_config_and_names_stay_text(tmp_path):
    (tmp_path / "dtm.tif").touch()
    (tmp_path / "c.yaml").write_text(SMALLEST + "ground: dtm.tif\n")
    config = load_config(tmp_path / "c.yaml")
    assert (config.device, config.bundle) == ("007", (tmp_path / "wheat.bundle",))
    assert config.ground == str(tmp_path / "dtm.tif")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALLEST.replace("url", "uri"), "line 5: mqtt.uri: unknown key. Did you mean 'url'"),
        (SMALLEST + "bakend: cpu\n", "line 8: bakend: unknown key. Did you mean 'backend'"),
        (SMALLEST + "backend: gpu\n", "line 8: backend: .*'cpu'"),
        (SMALLEST + "device: b\n", "line 8: 'device' is given twice"),
        (SMALLEST + "ground: clas\n", "line 8: ground"),
        (SMALLEST.replace("1883", "x"), "line 5: mqtt.url"),
        (SMALLEST.replace("state_dir: state\n", ""), "state_dir: Field required"),
        ("a: &a [*a]\n", "too many entries"),
        ("device: [\n", "line 2"),
        ("", "must hold keys"),
    ],
)
def test_a_mistake_gives_its_line(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "c.yaml")


def test_a_password_is_not_echoed(tmp_path):
    (tmp_path / "c.yaml").write_text(SMALLEST.replace("//", "//me:secret@"))
    with pytest.raises(InputError) as error:
        load_config(tmp_path / "c.yaml")
    assert "secret" not in str(error.value)


def test_the_example_config_loads():
    assert load_config(Path(__file__).parents[2] / "systemd/device.yaml").device == "drone-1"
