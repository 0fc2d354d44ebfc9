"""Held-out predictions, fold by fold, kept as they come so that an interrupted job resumes."""

from collections.abc import Callable, Sequence
from pathlib import Path

from edge_runtime.arrays import Mask
from edge_runtime.files import write_atomically
from edge_runtime.schema import Strict
from edge_train.fitting import Fitter
from edge_train.model import Model
from edge_train.run import HeldOut
from edge_train.team import ALONE, Team

Split = tuple[Mask, Mask]  # the rows that are fitted, and those that are predicted


class Fold(Strict):
    predictions: list[HeldOut]
    curve: list[dict[str, float]]


def validate(
    fitter: Callable[[], Fitter],
    splits: Sequence[Split],
    work: Path | None,
    team: Team = ALONE,
    fitted: Callable[[Model], None] = lambda _: None,
    watch: bool = False,
) -> list[Fold]:
    """`fitter` is asked for only if a fold is not yet in `work`. `fitted` is shown each model.

    With `watch`, the learning curves also have the held-out error.
    """

    def one(number: int, rows: Mask, held: Mask) -> Fold:
        path = work and work / f"fold{number}.json"
        if saved := team.by_first(lambda: path and path.exists() and path.read_bytes()):
            return Fold.model_validate_json(saved)
        model = fitter().fit(rows, f"Fold {number} of {len(splits)}", held if watch else None)

        def finish() -> Fold:
            fold = Fold(predictions=fitter().predict(model, rows, held), curve=fitter().curve)
            fitted(model)
            if path:
                write_atomically(path, fold.model_dump_json().encode())
                for checkpoint in path.parent.rglob("Fold *.safetensors"):
                    checkpoint.unlink()
            return fold

        return team.by_first(finish)

    return [one(number, *split) for number, split in enumerate(splits, 1)]


def predictions_of(folds: Sequence[Fold]) -> list[HeldOut]:
    return sorted((p for fold in folds for p in fold.predictions), key=lambda p: p.row)
