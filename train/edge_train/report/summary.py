"""A review's scores and warnings, for programs and for the terminal."""

from pydantic import BaseModel

from edge_train.report.review import Review
from edge_train.scores import Score


class Scores(BaseModel, defer_build=True):
    label: str
    unit: str
    part: str
    model: Score
    baseline: Score | None
    groups: dict[str, Score]
    coverage: float | None


class Summary(BaseModel, defer_build=True):
    format: int = 1
    scores: list[Scores]
    warnings: list[str]


def summarise(review: Review) -> Summary:
    scores = [
        Scores(
            label=x.label.name,
            unit=x.label.unit,
            part=x.part,
            model=x.score,
            baseline=x.baseline,
            groups=x.groups,
            coverage=x.coverage,
        )
        for x in review.judgements
    ]
    return Summary(scores=scores, warnings=list(review.warnings))
