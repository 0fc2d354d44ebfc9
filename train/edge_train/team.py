"""The processes that torchrun starts for one training. Alone, all of this does nothing.

Only the first process reads and writes the run's folder, so machines need share no disk.
"""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

from edge_runtime.errors import CheckError, InputError

Result = TypeVar("Result")
_PATIENCE = timedelta(hours=6)  # The others wait while the first predicts and fits heads.


def is_first() -> bool:
    return "LOCAL_RANK" not in os.environ or os.environ.get("RANK", "0") == "0"


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    def share(self, count: int) -> slice:
        """This process's part of a batch."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def by_first(self, job: Callable[[], Result]) -> Result:
        """Run a job in the first process alone. All get its result, or its refusal."""
        if self.size == 1:
            return job()
        from torch import distributed

        outcome: list[Any] = [None, None]
        try:
            outcome[0] = None if self.rank else job()
        except (InputError, CheckError) as error:
            outcome = [str(error), InputError if isinstance(error, InputError) else CheckError]
        distributed.broadcast_object_list(outcome)
        if outcome[1]:
            raise outcome[1](outcome[0])
        return cast(Result, outcome[0])

    def require_same(self, plan_hash: str) -> None:
        if self.by_first(lambda: plan_hash) != plan_hash:
            raise InputError(
                f"Process {self.rank} has other samples, labels or options than the first. "
                "Give each machine the same command and a copy of the same data."
            )


ALONE = Team()


def join() -> Team:
    """The team of this process, which lasts until it ends."""
    if "LOCAL_RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return ALONE
    from torch import distributed

    from edge_train.loop import training_device

    if not distributed.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if training_device().type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=_PATIENCE)
        atexit.register(distributed.destroy_process_group)
    return Team(distributed.get_rank(), distributed.get_world_size())
