"""Workers that share a study are real processes."""

import os
import subprocess
import sys

import pytest

from edge_train.request import Request
from edge_train.tuning import tune

# It waits in its first trial for a line on stdin, and names each trial that it starts.
WORKER = """
import sys
from pathlib import Path
from edge_train import tuning
from edge_train.request import Request

evaluate = tuning._evaluate
def spy(request, progress):
    print(*request.settings, flush=True)
    sys.stdin.readline()
    return evaluate(request, progress)
tuning._evaluate = spy
request = Request(Path(sys.argv[1]), ["agb"], ["g/m2"])
tuning.tune(request, over=["select=1,2,3,4,5"], out=Path(sys.argv[2]))
"""


@pytest.fixture
def start(trial, tmp_path):
    workers = []

    def started():
        command = [sys.executable, "-c", WORKER, trial, tmp_path]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers.append(subprocess.Popen(command, env=os.environ, **pipes))
        return workers[-1], workers[-1].stdout.readline().strip()

    yield started
    for worker in workers:
        worker.kill()
        worker.wait()


def test_workers_share_the_trials_and_take_over_from_one_that_died(start, trial, tmp_path):
    (first, a), (second, b), (doomed, c) = start(), start(), start()
    assert [a, b, c] == ["select=1", "select=2", "select=3"]
    doomed.kill()
    for worker in (first, second):
        worker.stdin.close()
    later = first.stdout.read().split() + second.stdout.read().split()
    assert (first.wait(), second.wait()) == (0, 0)
    assert sorted(later) == ["select=3", "select=4", "select=5"]
    request, over = Request(trial, ["agb"], ["g/m2"]), ["select=1,2,3,4,5"]
    assert tune(request, over=over, out=tmp_path)[1] == tune(request, over=over)[1]
