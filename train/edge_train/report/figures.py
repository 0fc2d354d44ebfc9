"""The pictures of a report: predicted against measured, residuals, and learning curves."""

from collections.abc import Sequence

from edge_runtime.labels import Label
from edge_train.report.charts import COLOURS, GREY, Chart, legend, number, ticks
from edge_train.report.review import Curve, Judgement, Review

_MOST_DOTS = 3000


def unit_of(label: Label) -> str:
    return label.unit.replace("/m2", "/m²").replace("/ft2", "/ft²")


def scatter_figures(judged: Judgement, group_column: str) -> str:
    cases = [(case, case.value) for case in judged.cases if case.value is not None]
    if not cases:
        return ""
    step = -(-len(cases) // _MOST_DOTS)
    unit, groups = unit_of(judged.label), list(judged.groups)
    colours = dict(zip(groups, COLOURS, strict=False)) if len(groups) <= len(COLOURS) else {}
    both = ticks(x for case, value in cases for x in (case.measured, value))
    widest = max(abs(value - case.measured) for case, value in cases)
    fit = Chart(f"measured ({unit})", f"predicted ({unit})", both, both)
    residuals = Chart(
        f"predicted ({unit})",
        f"predicted \N{MINUS SIGN} measured ({unit})",
        ticks(value for _, value in cases),
        ticks([-widest, widest]),
    )
    fit.line([(both[0], both[0]), (both[-1], both[-1])], GREY, "guide")
    residuals.level(0)
    radius = 4 if len(cases) < 200 else 2.5
    for case, value in cases[::step]:
        tip = f"{case.name}: measured {number(case.measured)}, predicted {number(value)}"
        colour = colours.get(case.group, COLOURS[0])
        fit.dot((case.measured, value), colour, tip, radius)
        residuals.dot((value, value - case.measured), colour, tip, radius)
    key = [(f"{group_column} {group}", colour) for group, colour in colours.items()]
    some = f" One sample in {step} is drawn." if step > 1 else ""
    return (
        '<div class="figures">'
        + fit.figure("Predicted against measured", f"On the dashed line, the two agree.{some}")
        + residuals.figure("Residuals", "Above the dashed line, the model gives too much.")
        + f"</div>{legend(key if len(key) > 1 else [])}"
    )


def _by_epoch(curve: Curve, key: str) -> list[tuple[float, float]]:
    return [(epoch, logged[key]) for epoch, logged in enumerate(curve, 1) if key in logged]


def _epoch_chart(y_title: str, lines: Sequence[list[tuple[float, float]]], *levels: float) -> Chart:
    points = [point for line in lines for point in line]
    x_ticks = ticks([0, *(x for x, _ in points)], whole=True)
    return Chart("epoch", y_title, x_ticks, ticks([0, *levels, *(y for _, y in points)]))


def _loss_figure(review: Review) -> str:
    final, folds = (
        _by_epoch(review.curve, "loss"),
        [_by_epoch(c, "loss") for c in review.fold_curves],
    )
    chart = _epoch_chart("training loss", [final, *folds])
    folds = [line for line in folds if line != final]
    for line in folds:
        chart.line(line, GREY, "thin")
    chart.line(final, COLOURS[0])
    chart.dot(final[-1], COLOURS[0], number(final[-1][1]))
    key = [("the final model", COLOURS[0]), ("each fold", GREY)] if folds else []
    caption = "If it is still falling at the end, more epochs may help."
    return chart.figure("Training loss", caption, key)


def _held_out_figure(review: Review, judged: Judgement) -> str:
    label = judged.label
    lines = [line for c in review.fold_curves if (line := _by_epoch(c, f"rmse:{label.name}"))]
    if not lines:
        return ""
    chart = _epoch_chart(f"held-out RMSE ({unit_of(label)})", lines, judged.score.mean_rmse)
    chart.level(judged.score.mean_rmse)
    for line in lines:
        chart.line(line, COLOURS[0], "thin")
        chart.dot(line[-1], COLOURS[0], number(line[-1][1]), 2.5)
    key = [("each fold", COLOURS[0]), ("always giving the mean", GREY)]
    caption = "If it turns upwards, the network has begun to learn its samples by heart."
    return chart.figure(f"Held-out error of {label.name}", caption, key)


def _size_figure(review: Review, judged: Judgement) -> str:
    label, points = judged.label, review.size_curves.get(judged.label.name)
    if not points:
        return ""
    chart = Chart(
        "training samples",
        f"held-out RMSE ({unit_of(label)})",
        ticks([0, *(x for x, _ in points)], whole=True),
        ticks([0, judged.score.mean_rmse, *(y for _, y in points)]),
    )
    chart.level(judged.score.mean_rmse)
    chart.line(points, COLOURS[0])
    for size, rmse in points:
        chart.dot((size, rmse), COLOURS[0], f"{size:.0f} samples: {number(rmse)}")
    key = [("the model", COLOURS[0]), ("always giving the mean", GREY)]
    caption = "If it is still falling on the right, more labelled samples should help."
    return chart.figure(f"Error of {label.name} by training size", caption, key)


def learning_figures(review: Review) -> str:
    firsts = {judged.label.name: judged for judged in reversed(review.judgements)}
    figures = [_loss_figure(review)] if review.curve else []
    for judged in reversed(firsts.values()):
        figures += [_held_out_figure(review, judged), _size_figure(review, judged)]
    return f'<div class="figures">{"".join(figures)}</div>' if any(figures) else ""
