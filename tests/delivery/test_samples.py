import numpy as np
import pytest

from edge_runtime.field.survey import Sample
from edge_runtime.formats.cloud import Cloud
from edge_runtime.samples import SampleFolder


@pytest.mark.parametrize("end", ["", "\n", "\r\n"])
def test_a_new_row_leaves_a_typed_label_as_it_is(tmp_path, end):
    table = tmp_path / "june/clouds.csv"
    table.parent.mkdir()
    table.write_bytes(f"path,plot_id,agb\nclouds/A.laz,A,812{end}".encode())
    SampleFolder(tmp_path, "june").save(Sample("B", 0, Cloud(np.eye(3))))
    assert table.read_text().splitlines()[1:] == ["clouds/A.laz,A,812", "clouds/B.laz,B"]
