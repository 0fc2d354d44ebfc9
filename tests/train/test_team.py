"""Two real processes under torchrun, on the CPU and on loopback."""

import os
import socket
import subprocess
import sys

import pytest
import safetensors.torch
import torch

from edge_train.run import read_run
from edge_train.team import ALONE
from tests.train import team_worker


def torchrun(*args):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    command += ["--master-addr", "127.0.0.1", "--master-port", port, *args]
    local = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        list(map(str, command)), env=os.environ | local, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def two_folds(trial, tmp_path_factory):
    rows = [line.split(",") for line in trial.read_text().splitlines()]
    path, agb = (rows[0].index(name) for name in ("path", "agb"))
    lines = [f"{trial.parent / row[path]},{row[agb]},{n % 2}\n" for n, row in enumerate(rows[1:])]
    table = tmp_path_factory.mktemp("team") / "labels.csv"
    table.write_text("".join(["path,agb,fold\n", *lines]))
    return table


@pytest.fixture(scope="module")
def worked(two_folds):
    torchrun(team_worker.__file__, two_folds, two_folds.parent)
    return two_folds.parent


def test_two_processes_have_the_gradients_of_one(worked, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    alone = team_worker.gradients(ALONE)
    first, second = (
        safetensors.torch.load_file(worked / f"gradients{n}.safetensors") for n in "01"
    )
    assert alone.keys() == first.keys()
    for name, wanted in alone.items():
        assert torch.equal(first[name], second[name]), name
        assert torch.allclose(first[name], wanted, rtol=1e-4, atol=1e-6), name
    # The comparison means something only if each contrastive loss moved the gradients.
    key = "encoder.embedding.0.weight"
    for loss in team_worker.LOSSES[1:]:
        assert alone.get(f"{loss}/anchors", 1) > 0
        assert not torch.allclose(alone[f"{loss}/{key}"], alone[f"none/{key}"], atol=1e-4)


def test_a_team_resumes_to_the_same_weights_and_only_the_first_writes(worked):
    assert read_run(worked / "broken0").record == read_run(worked / "whole0").record
    assert not list(worked.glob("[bw]*1"))


def test_the_command_line_speaks_once(two_folds, tmp_path):
    options = ["--label", "agb", "--unit", "g/m2", "--recipe", "bmp-net", "--out", tmp_path / "run"]
    out = torchrun("-m", "edge_runtime", "train", two_folds, *options, "--set", *team_worker.TINY)
    assert out.count("The run is in") == 1
    (score,) = read_run(tmp_path / "run").record.scores
    assert score.rmse < score.mean_rmse
