"""Fitting one network, with checkpoints between epochs."""

import ctypes
import json
import math
import os
import platform
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from edge_runtime.arrays import Named
from edge_runtime.errors import CheckError, InputError
from edge_runtime.files import write_atomically
from edge_runtime.progress import Progress
from edge_train.finetuning import load_start
from edge_train.nets.building import build_network
from edge_train.nets.network import Network, collate
from edge_train.objectives import Objective
from edge_train.recipe import NetworkRecipe
from edge_train.run import Start
from edge_train.sharing import add_gradients, copy_first
from edge_train.team import ALONE, Team

Curve = list[dict[str, float]]  # for each epoch: the loss, and the share of anchors
_SAVE_EVERY_S = 5
_WATCHES = 8
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h


def training_device() -> torch.device:
    """CUDA if there is one, in full precision. Under torchrun, each process has its own GPU."""
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if (number := int(os.environ.get("LOCAL_RANK", 0))) >= torch.cuda.device_count():
        raise InputError("There are more processes than GPUs. Give torchrun --nproc-per-node gpu.")
    torch.cuda.set_device(number)
    return torch.device("cuda", number)


def reuse_memory() -> None:
    """Keep freed tensors in the process. Faulting them in again halves the speed of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def descend(
    optimiser: torch.optim.Optimizer,
    loss: Tensor,
    peak_rate: float,
    done: float,
    team: Team = ALONE,
) -> None:
    """One clipped step. The rate warms up briefly, then decays along a cosine as `done` nears 1."""
    if not loss.isfinite():
        raise CheckError("The loss is no longer finite. Try a lower learning_rate.")
    (group,) = optimiser.param_groups
    group["lr"] = peak_rate * min(0.1 + done * 18, 1) * (1 + math.cos(math.pi * done)) / 2
    optimiser.zero_grad()
    torch.autograd.backward(loss)
    add_gradients(team, group["params"])
    torch.nn.utils.clip_grad_norm_(group["params"], 1.0)
    optimiser.step()


def settle_norms(network: Network, inputs: Sequence[Named]) -> None:
    """Take BatchNorm statistics from the final weights; the running averages lag behind them."""
    chunks = math.ceil(len(inputs) / 16)
    batches: Iterable[Any] = (
        collate(inputs[start::chunks], network.device) for start in range(chunks)
    )
    torch.optim.swa_utils.update_bn(batches, network)
    network.eval()


def _save(path: Path, network: Network, optimiser: torch.optim.Adam, curve: Curve) -> None:
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
    for number, state in optimiser.state_dict()["state"].items():
        tensors |= {f"{number}/{name}": tensor for name, tensor in state.items()}
    write_atomically(
        path,
        safetensors.torch.save(
            {k: v.contiguous() for k, v in tensors.items()}, {"curve": json.dumps(curve)}
        ),
    )


def _read(path: Path | None) -> tuple[dict[str, dict[str, Tensor]], Curve]:
    parts: dict[str, dict[str, Tensor]] = {}
    if not (path and path.exists()):
        return parts, []
    with safetensors.safe_open(path, "pt") as file:
        for key in list(file.keys()):
            owner, name = key.split("/")
            parts.setdefault(owner, {})[name] = file.get_tensor(key).clone()
        return parts, json.loads(file.metadata()["curve"])


def _restore(path: Path | None, network: Network, optimiser: torch.optim.Adam, team: Team) -> Curve:
    parts, curve = team.by_first(lambda: _read(path))
    if not parts:
        return curve
    network.load_state_dict(parts.pop("network"))
    states = {int(number): state for number, state in parts.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": states})
    return curve


def new_network(
    recipe: NetworkRecipe, example: Named, labels: int, seed: int, start: Start | None = None
) -> Network:
    torch.manual_seed(seed)
    network = build_network(recipe, example, labels, download=not start)
    if start:
        load_start(network, start)
    return network.to(training_device())


def fit_network(
    network: Network,
    objective: Objective,
    recipe: NetworkRecipe,
    inputs: Sequence[Named],
    seed: int,
    checkpoint: Path | None,
    progress: Progress,
    title: str,
    team: Team = ALONE,
    watch: Callable[[], dict[str, float]] | None = None,
) -> Curve:
    """Each epoch is seeded by itself, so a resumed fit ends with the same weights.

    What `watch` gives is added to the curve after a few of the epochs, and after the last.
    """
    reuse_memory()
    network.train()
    optimiser = torch.optim.Adam(network.parameters())
    curve = _restore(checkpoint, network, optimiser, team)
    steps, saved_at = math.ceil(len(inputs) / recipe.batch_size), -math.inf
    steps = min(steps, len(inputs) // (2 * team.size))  # BatchNorm needs two rows.
    if not steps:
        raise InputError(f"{len(inputs)} rows are too few for {team.size} processes. Use fewer.")
    for epoch in range(len(curve), recipe.epochs):
        rng = np.random.default_rng([seed, epoch])
        torch.manual_seed(int(rng.integers(2**31)) + team.rank)
        logs: Curve = []
        for rows in np.array_split(rng.permutation(len(inputs)), steps):
            loss, logged = objective(rows.tolist(), rng)
            done = epoch * steps + len(logs)
            descend(optimiser, loss, recipe.learning_rate, done / (recipe.epochs * steps), team)
            logs.append({"loss": loss.item(), **logged})
            means = {key: sum(log[key] for log in logs) / len(logs) for key in logs[0]}
            note = ", ".join(f"{key} {value:.3f}" for key, value in means.items())
            progress(title, done + 1, recipe.epochs * steps, note)
        curve.append(means)
        if watch and len(curve) < recipe.epochs and not len(curve) % -(-recipe.epochs // _WATCHES):
            settle_norms(network, inputs[:: max(len(inputs) // 32, 1)])
            curve[-1] |= watch()
            network.train()
        if checkpoint and not team.rank and time.monotonic() - saved_at > _SAVE_EVERY_S:
            _save(checkpoint, network, optimiser, curve)
            saved_at = time.monotonic()
    torch.manual_seed(seed)  # Dropped paths reach the statistics, even with no epoch left to run.
    settle_norms(network, inputs)
    copy_first(team, network.buffers())
    curve[-1] |= watch() if watch else {}
    return curve
