"""Starting from the network of an earlier run."""

from pathlib import Path
from typing import TYPE_CHECKING

from edge_runtime.errors import InputError
from edge_train.data.folds import Folds
from edge_train.model import NETWORK
from edge_train.recipe import Recipe, load_recipe
from edge_train.report.leaks import HASH_LENGTH, PLOT_COLUMN, cut_hash
from edge_train.run import Plan, Start, read_run

if TYPE_CHECKING:
    from edge_train.nets.network import Network

_RATE_SHARE = 1 / 3  # A full rate would undo what the weights hold.
_LAST_LAYERS = ("output.", "classifier.", "label_")  # Their size follows the labels or classes.


def earlier_run(folder: Path, recipe_name: str) -> tuple[Start, Recipe]:
    """Where to start, and the settings to go on with."""
    record = read_run(folder).record
    plan, recipe = record.plan, record.plan.recipe
    if not recipe.network or recipe.network.task == "features":
        raise InputError(
            f"{folder} is {recipe.name}, which trains no network to fine-tune. Train it afresh "
            "on the new samples, or correct its bundle with `biomass calibrate field`."
        )
    if recipe.name != recipe_name:
        raise InputError(f"{folder} is {recipe.name}, not {recipe_name}. Leave out --recipe.")
    seen = {mask.photo.sha256 for mask in plan.masks if mask.photo.fold == "train"}
    if recipe.learns_labels:
        seen |= {plan.rows[n].sha256 for n in record.fitted_rows}
        seen |= set(record.model.training.samples if record.model.training else ())
    seen = {x[:HASH_LENGTH] for x in (*seen, *(plan.start.seen if plan.start else ()))}
    where, sha256 = str(folder.resolve()), record.sha256[NETWORK]
    start = Start(folder=where, sha256=sha256, seen=tuple(sorted(seen)))
    rate = recipe.network.learning_rate * (1 if plan.start else _RATE_SHARE)
    # Classes describe the old masks, and values in no class would be ignored in the new ones.
    network = recipe.network.model_copy(update={"learning_rate": rate, "classes": {}})
    head = recipe.head if recipe.learns_labels else load_recipe(recipe.name).head
    return start, recipe.model_copy(update={"network": network, "head": head})


def check_unseen(plan: Plan, folds: Folds) -> None:
    """A sample that the earlier network was fitted on cannot be held out from this one.

    Nor can a plot with the same ID and labels, which is that sample cut anew.
    """
    if not plan.start:
        return
    held = [(mask.photo, "") for mask in plan.masks if mask.photo.fold != "train"]
    if plan.recipe.learns_labels:
        rows = zip(plan.rows, folds.columns.get(PLOT_COLUMN, [""] * len(plan.rows)), strict=True)
        held += [(row, plot) for row, plot in rows if folds.cross_validated or row.fold != "train"]
    seen = {x[:HASH_LENGTH] for x in plan.start.seen}
    if again := [
        row.path
        for row, plot in held
        if seen & {row.sha256[:HASH_LENGTH], cut_hash(plot, row.labels)}
    ]:
        raise InputError(
            f"{plan.start.folder} was trained on {len(again)} of the samples that would be scored, "
            f"such as {again[0]}, which would flatter the scores. Remove those rows, or give a "
            "split column that marks them as train."
        )


def load_start(network: "Network", start: Start) -> None:
    """Copy the weights. With another number of labels or classes, the last layer starts anew."""
    import safetensors.torch

    run = read_run(start.folder)
    if run.record.sha256.get(NETWORK) != start.sha256:
        raise InputError(f"{start.folder} has changed. Run the command again.")
    earlier, state = safetensors.torch.load(run.model_files()[NETWORK]), network.state_dict()
    for name in sorted({*earlier, *state}):
        if name in earlier and name in state and earlier[name].shape == state[name].shape:
            state[name] = earlier[name]
        elif not name.startswith(_LAST_LAYERS):
            raise InputError(
                f"The network of {start.folder} does not fit these settings: {name} differs. "
                "With --fine-tune, --set cannot change the network's shape."
            )
    network.load_state_dict(state)
