"""A review as one HTML page that loads nothing. All text from users is escaped."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from edge_train.report.charts import number
from edge_train.report.figures import learning_figures, scatter_figures, unit_of
from edge_train.report.review import FEWEST_TO_RANK, Judgement, Review, shown_bias
from edge_train.scores import MaskScore, Score

_MEASURES = ("RMSE", "MAE", "MAPE", "bias", "R²", "rank")
_MOST_ROWS, _WORST, _LONG = 500, 5, 30
_TERMS = {
    "RMSE, MAE": "The root mean square error and the mean absolute error, in the label's unit.",
    "MAPE": "The mean error as a share of the measured value. Samples measured as 0 are left out.",
    "Bias": "The mean of predicted minus measured. A field calibration removes it.",
    "R²": "The share of the measured variation that is explained. Below 0, the average of these "
    "samples would have been closer.",
    "Rank": "Spearman's correlation: 1 if the order is as measured, and 0 for chance. "
    "No calibration improves it.",
    "Refused": "Samples that got no value. They are scored as if the mean had been given.",
}


def _table(
    header: Sequence[str], rows: Sequence[Sequence[str]], style: str = "", texts: int = 1
) -> str:
    """The first `texts` columns hold words, and the others numbers."""

    def line(tag: str, cells: Sequence[str]) -> str:
        styles = [' class="text"'] * texts + [""] * len(cells)
        pairs = zip(styles, cells, strict=False)
        return f"<tr>{''.join(f'<{tag}{s}>{escape(cell)}</{tag}>' for s, cell in pairs)}</tr>"

    body = "".join(line("td", row) for row in rows[:_MOST_ROWS])
    more = _text(f"And {len(rows) - _MOST_ROWS:,} more.", "quiet") * (len(rows) > _MOST_ROWS)
    table = (
        f'<div class="table {style}"><table><thead>{line("th", header)}</thead>'
        f"<tbody>{body}</tbody></table></div>{more}"
    )
    folded = f"<details><summary>Show all {len(rows):,} rows</summary>{table}</details>"
    return folded if len(rows) > _LONG else table


def _text(text: str, style: str = "") -> str:
    return f'<p class="{style}">{escape(text)}</p>'


def _share(value: float | None) -> str:
    return (
        number(None)
        if value is None
        else f"{round(value, 2) + 0.0:.2f}".replace("-", "\N{MINUS SIGN}")
    )


def _cells(score: Score) -> list[str]:
    mape = number(None) if score.mape is None else f"{score.mape:,.1f}%"
    if score.refused == score.rows:
        return [number(None)] * len(_MEASURES)
    bias = shown_bias(score)
    errors = [number(score.rmse), number(score.mae), mape, number(bias, signed=True)]
    r2, rank = (score.r2, score.rank) if score.rows >= FEWEST_TO_RANK else (None, None)
    return [*errors, _share(r2), _share(rank)]


def _verdict(judged: Judgement, baseline: str) -> str:
    unit, score = unit_of(judged.label), judged.score
    refused = f", of which {score.refused:,} were refused" if score.refused else ""
    words = [f"The RMSE is {number(score.rmse)} {unit} on {score.rows:,} samples{refused}."]
    if judged.gap:
        low, high = judged.gap
        rival = f"a {baseline}" if judged.rival_is_baseline else "the mean"
        verdict = "These samples cannot tell the model from"
        if high < 0 or low > 0:
            verdict = f"The model is {'better' if high < 0 else 'worse'} than"
        words.append(
            f"{verdict} {rival}: the difference in "
            f"RMSE is {number(low, True)} to {number(high, True)} {unit} (90% bootstrap range)."
        )
    if judged.coverage is not None:
        words.append(f"The 90% interval holds {judged.coverage:.0%} of the measured values.")
    return " ".join(words)


def _groups(judged: Judgement, column: str) -> str:
    if len(judged.groups) < 2:
        return ""
    rows = [
        [name, f"{s.rows:,}", f"{s.refused:,}", *_cells(s)] for name, s in judged.groups.items()
    ]
    within = ""
    if judged.rank_within is not None:
        within = (
            f"Within each {column}, rank agreement averages {_share(judged.rank_within)}, against "
            f"{_share(judged.score.rank)} pooled."
        )
    heading = f"<h3>By {escape(column)}</h3>"
    return (
        heading + _text(within, "quiet") + _table([column, "samples", "refused", *_MEASURES], rows)
    )


def _samples(judged: Judgement) -> str:
    valued = [(case, case.value) for case in judged.cases if case.value is not None]
    valued.sort(key=lambda pair: -abs(pair[1] - pair[0].measured))
    worst = [
        [case.name, number(case.measured), number(value), number(value - case.measured, True)]
        for case, value in valued[:_WORST]
    ]
    refused = [[x.name, x.status, number(x.measured)] for x in judged.cases if x.value is None]
    header = ["sample", "measured", "predicted", "error"]
    return (f"<h3>Largest errors</h3>{_table(header, worst)}" if worst else "") + (
        f"<h3>Refused</h3>{_table(['sample', 'cause', 'measured'], refused, texts=2)}"
        if refused
        else ""
    )


def _section(judged: Judgement, review: Review) -> str:
    label = judged.label
    rows = [["the model", *_cells(judged.score)]]
    rows += [[review.baseline, *_cells(judged.baseline)]] if judged.baseline else []
    # Each fold has its own mean, which would give the samples an order that means nothing.
    rows.append([review.mean, *_cells(judged.mean.model_copy(update={"rank": None}))])
    meaning = ", ".join(filter(None, [unit_of(label), label.basis]))
    return "".join(
        [
            f"<h2>{escape(f'{label.name} ({meaning}): {judged.part}')}</h2>",
            _text(_verdict(judged, review.baseline)),
            _table(["", *_MEASURES], rows, "lead"),
            scatter_figures(judged, review.group_column),
            _groups(judged, review.group_column),
            _samples(judged),
        ]
    )


def _masks(score: MaskScore) -> str:
    rows = [[name, _share(iou), _share(score.precision[name])] for name, iou in score.iou.items()]
    summary = (
        f"On {score.masks} held-out masks, the mean IoU is {score.mean_iou:.3f}, and "
        f"{score.pixel_accuracy:.1%} of pixels are right."
    )
    return f"<h2>Class masks</h2>{_text(summary)}{_table(['class', 'IoU', 'precision'], rows)}"


def render(review: Review) -> str:
    curves = learning_figures(review) or (review.no_curves and _text(review.no_curves, "quiet"))
    terms = "".join(f"<dt>{term}</dt><dd>{escape(text)}</dd>" for term, text in _TERMS.items())
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<title>{escape(review.title)}</title><link rel="icon" href="data:,">',
            f"<style>{Path(__file__).with_name('style.css').read_text('utf-8')}</style></head>",
            f"<body><h1>{escape(review.title)}</h1>",
            *(_text(fact, "quiet") for fact in review.facts),
            *(f'<p class="warning"><b>Warning:</b> {escape(x)}</p>' for x in review.warnings),
            *(_section(judged, review) for judged in review.judgements),
            _masks(review.mask_score) if review.mask_score else "",
            f"<h2>Learning curves</h2>{curves}" if curves else "",
            f"<h2>Terms</h2><dl>{terms}</dl></body></html>\n",
        ]
    )
