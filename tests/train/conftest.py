import csv
import shutil

import pytest


@pytest.fixture
def table(trial, tmp_path):
    """Writes the trial's table again, with columns computed from each row's number and mass."""
    shutil.copytree(trial.parent / "clouds", tmp_path / "clouds")
    with trial.open() as file:
        rows = list(csv.DictReader(file))

    def write(**columns):
        columns = {"agb": lambda n, agb: agb} | columns
        lines = [["path", *columns]]
        for n, row in enumerate(rows):
            lines.append([row["path"], *(make(n, float(row["agb"])) for make in columns.values())])
        (tmp_path / "labels.csv").write_text("".join(",".join(map(str, x)) + "\n" for x in lines))
        return tmp_path / "labels.csv"

    return write
