"""Which models a comparison holds, and which of them each is read against."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edge_runtime.errors import InputError
from edge_runtime.schema import nearest
from edge_train.data.folds import Folds
from edge_train.planning import make_plan, recipe_name
from edge_train.recipe import Recipe, has_key, load_recipe, recipe_file, recipe_names
from edge_train.request import Request
from edge_train.run import Plan, read_run
from edge_train.studies import grid, study_space

PLAIN_LOSSES, CONTRASTS = ("focal-l1", "mse"), ("pscdr", "scdr", "conr", "rnc")


@dataclass(frozen=True)
class Lineup:
    """What to compare. Each recipe is crossed with its variants and, if it has one, each loss."""

    recipes: Sequence[str] = ()  # by default, the request's
    losses: Sequence[str] = ()  # by default, each recipe's own
    over: Sequence[str] = ()  # KEY=A,B,C
    ablate: bool = False  # also each module off, and all off
    repeats: int = 1  # seeds for each model, on the same folds
    test: bool = False  # score the test rows of a split column, not its validation rows


@dataclass(frozen=True)
class Entry:
    plan: Plan
    variant: str  # the settings that tell it from others of its recipe
    against: int | None  # the entry that differs from it least

    @property
    def loss(self) -> str:
        network = self.plan.recipe.network
        if not (network and self.plan.recipe.learns_labels):
            return ""
        return network.loss if network.contrast.name == "none" else network.contrast.name


def _shared_out(settings: Sequence[str], recipes: Sequence[str]) -> dict[str, list[str]]:
    """KEY=VALUE goes to each recipe that has the key; RECIPE:KEY=VALUE to that recipe, last."""
    shares: dict[str, list[str]] = {name: [] for name in recipes}
    for setting in sorted(settings, key=lambda text: ":" in text.partition("=")[0]):
        key, equals, value = setting.partition("=")
        owner, _, key = key.rpartition(":")
        if owner and owner not in recipes:
            raise InputError(f"{setting}: {owner} is not compared. {nearest(owner, recipes)}")
        takers = [owner] if owner else [name for name in recipes if has_key(name, key)]
        # A key that none has is refused, with a hint, by the recipe that has the most keys.
        for name in takers or [max(recipes, key=lambda name: len(str(recipe_file(name))))]:
            shares[name].append(key + equals + value)
    return shares


def _loss_settings(losses: Sequence[str]) -> list[list[str]]:
    if unknown := [loss for loss in losses if loss not in PLAIN_LOSSES + CONTRASTS]:
        hint = nearest(unknown[0], [*PLAIN_LOSSES, *CONTRASTS])
        raise InputError(f"There is no loss '{unknown[0]}'. {hint}")
    # A contrastive loss sees each sample twice in a batch. So must its rival, or it trains less.
    views = ["two_views=true"] if set(losses) & set(CONTRASTS) else []
    return [
        [f"contrast.name={loss}"]
        if loss in CONTRASTS
        else [f"loss={loss}", "contrast.name=none", *views]
        for loss in dict.fromkeys(losses)
    ]


def _ablations(name: str) -> list[list[str]]:
    off = [f"{switch}=false" for switch in recipe_file(name).get("ablate", [])]
    return [[], *([switch] for switch in off), *([off] if len(off) > 1 else [])]


def _check_used(lineup: Lineup, recipes: Sequence[Recipe]) -> None:
    if lineup.losses and not any(recipe.learns_labels for recipe in recipes):
        raise InputError("--loss is for recipes that train a network on the labels. Name one.")
    if lineup.ablate and all(len(_ablations(recipe.name)) == 1 for recipe in recipes):
        able = ", ".join(name for name in recipe_names() if len(_ablations(name)) > 1)
        raise InputError(f"None of these recipes has modules to --ablate. These do: {able}.")
    for recipe in recipes:
        if recipe.preprocess.suffixes != recipes[0].preprocess.suffixes:
            raise InputError(
                f"{recipes[0].name} and {recipe.name} take different kinds of sample. "
                "Compare them on their own tables."
            )


def list_entries(request: Request, lineup: Lineup) -> tuple[list[Entry], Folds]:
    """Every plan is made, and so checked, before any is trained."""
    names = list(dict.fromkeys(lineup.recipes)) or [recipe_name(request)]
    recipes = [load_recipe(name) for name in names]
    _check_used(lineup, recipes)
    settings, over = _shared_out(request.settings, names), _shared_out(lineup.over, names)
    losses, entries = _loss_settings(lineup.losses), list[Entry]()
    tuned = request.fine_tune and read_run(request.fine_tune).record.plan.recipe.name
    maskers = [recipe for recipe in recipes if recipe.network and recipe.network.task == "masks"]
    learners = [recipe for recipe in recipes if recipe.learns_labels]
    for recipe in recipes:
        # Masks, a teacher and an earlier run go to the recipes that can use them. If none can,
        # they go to all, and planning says why.
        own = replace(
            request,
            recipe=recipe.name,
            settings=settings[recipe.name],
            masks=request.masks if recipe in (maskers or recipes) else None,
            teacher=request.teacher if recipe in (learners or recipes) else None,
            fine_tune=None if tuned in set(names) - {recipe.name} else request.fine_tune,
        )
        plan, folds = make_plan(own)
        variants = [
            [*point, *off]
            for point in grid(study_space(over[recipe.name], plan))
            for off in (_ablations(recipe.name) if lineup.ablate else [[]])
        ]
        recipe_first = len(entries)
        for variant in variants:
            variant_first = len(entries)
            for loss in losses if losses and recipe.learns_labels else [[]]:
                changed = replace(own, settings=[*own.settings, *loss, *variant])
                firsts = (n for n in (variant_first, recipe_first, 0) if n < len(entries))
                planned = make_plan(changed)[0] if loss or variant else plan
                entries.append(Entry(planned, " ".join(variant), next(firsts, None)))
    return entries, folds
