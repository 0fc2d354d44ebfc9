"""`export`: convert a run, hold it to the gate, and only then write the bundle."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from edge_calibration.intervals import fraction_labels
from edge_export.candidate import Candidate
from edge_export.cases import Casebook
from edge_export.gate import Gate
from edge_export.options import ExportOptions
from edge_export.packing import labels_with_intervals, pack
from edge_export.report import Report, measure_steps, slower_steps
from edge_runtime.agreement import failures
from edge_runtime.backends.runner import Runner
from edge_runtime.backends.tensorrt import TensorRtRunner, load_tensorrt
from edge_runtime.bundle import decode_bundle
from edge_runtime.errors import CheckError, InputError
from edge_runtime.files import write_atomically
from edge_runtime.labels import MIN_RESIDUALS
from edge_runtime.predictor import Predictor
from edge_runtime.progress import Progress, silent
from edge_train.run import Run


class GateError(CheckError):
    """The export is too far from the trained model. Nothing was written."""

    def __init__(self, problems: Sequence[str], remedy: str, report: Report) -> None:
        super().__init__(
            f"The gate failed, so nothing was written. {'; '.join(problems)}. {remedy}"
        )
        self.report = report


def export(
    run: Run,
    out: Path | str,
    options: ExportOptions,
    data: Path | None = None,
    progress: Progress = silent,
) -> Report:
    """`data` is the label table's folder, if it has moved since training."""
    out, record = Path(out), run.record
    if out.suffix != ".bundle" or out.is_dir():
        raise InputError(f"--out {out} is not a .bundle file. Choose another name.")
    recipe, preprocess = record.plan.recipe, record.model.preprocess
    if recipe.network and options.points is not None:
        preprocess = preprocess.resampled(options.points)
    book = Casebook(run, preprocess, data, progress)
    gate = Gate(record.model.labels, options.limits)

    chain = [Candidate("trained", None, book.model.head)]
    notes = ["This recipe has no network, so there was nothing to accelerate. It runs on the CPU."]
    if recipe.network:
        from edge_export.targets import Converter

        resampled = preprocess != record.model.preprocess
        converter = Converter(recipe, book, gate, options, resampled, progress)
        chain, notes = converter.convert(), converter.notes
    stages = _real_stages(chain[-1], options, notes)
    steps = measure_steps(chain, stages, book, gate)
    checked = len(book.rows("c"))
    report = Report(stages[0].name, checked, len(book.check.inputs) - checked, steps, notes)
    notes += slower_steps(steps)
    on_device = [
        f"on the reference inputs, {x}" for x in failures(gate.judge(stages, book.reference))
    ]
    if problems := failures(steps[-1].agreements) or on_device:
        raise GateError(problems, _remedy(report, options), report)

    labels = labels_with_intervals(record, steps[-1].agreements)
    notes += [
        f"{label.name} has no interval: that needs {MIN_RESIDUALS} held-out rows with a value."
        for label in labels
        if not label.interval
    ]
    pairs = [(record.plan.rows[p.row].labels, p.values) for p in record.held_out if p.values]
    drifts = [agreement.rms for agreement in steps[-1].agreements]
    fractions = fraction_labels(record.model.composition, labels, pairs, drifts)
    card = record.model.model_copy(
        update={"labels": labels, "fractions": fractions, "preprocess": preprocess}
    )
    packed = pack(card, chain, book, options)
    bundle = decode_bundle(packed, out)
    Predictor(bundle, bundle.manifest.example_options, "cpu")  # the check that a device will make
    write_atomically(out, packed)
    return report


def _real_stages(candidate: Candidate, options: ExportOptions, notes: list[str]) -> list[Runner]:
    """The candidate on TensorRT if that is its target and this machine has it, else on the CPU."""
    stages = candidate.stages
    if candidate.network:
        onnx.checker.check_model(candidate.network, full_check=True)
    if not (candidate.network and options.target.startswith("trt-")):
        return stages
    try:
        load_tensorrt()
    except InputError:
        notes.append(
            "TensorRT was emulated: this machine has no GPU with TensorRT. The device builds the "
            "engine and checks it again before it serves. Measure its speed with `biomass bench`."
        )
        return stages
    return [TensorRtRunner(candidate.files()["network"]), *stages[1:]]


def _remedy(report: Report, options: ExportOptions) -> str:
    """Advice for the first step that went past a limit."""
    steps = report.steps
    first = next((step for step in steps if failures(step.agreements)), steps[-1])
    if first is steps[0]:
        return "The plain FP32 graph differs from the trained model. Update torch and onnxscript."
    if first is steps[-1] and not options.target.endswith("fp32"):
        safer = {"trt-int8": "trt-fp16", "trt-fp16": "trt-fp32"}.get(options.target, "cpu-fp32")
        return f"Try --target {safer}" + (", or less pruning." if options.prune else ".")
    points = " more --points," if options.points else ""
    return f"Try a lower --prune or --prune auto,{points} or more --steps."
