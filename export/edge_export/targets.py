"""Taking a trained network to a target: resample, prune, fine-tune, ONNX, precision, head."""

import copy
from dataclasses import replace
from functools import cached_property

from onnx import ModelProto

from edge_calibration.graphs import weighted_layers
from edge_calibration.int8 import calibrate
from edge_calibration.qdq import Style
from edge_export.candidate import Candidate, latencies_ms
from edge_export.cases import Casebook, Cases
from edge_export.distil import distil
from edge_export.fp16 import half_nodes, to_fp16
from edge_export.gate import Gate
from edge_export.graph import to_onnx
from edge_export.options import ExportOptions
from edge_export.prune import prune, weights
from edge_runtime.backends.runner import run_all
from edge_runtime.progress import Progress
from edge_train.heads import fit_head
from edge_train.nets.network import Network
from edge_train.recipe import Recipe

_AUTO_RATIOS = (0.75, 0.625, 0.5, 0.375, 0.25, 0.0)
_MOST_TUNING_VIEWS = 1024
_UNCHANGED = 0.1  # Below this strain, a head has nothing to gain.


class Converter:
    def __init__(
        self,
        recipe: Recipe,
        book: Casebook,
        gate: Gate,
        options: ExportOptions,
        resampled: bool,
        progress: Progress,
    ) -> None:
        assert book.model.network
        self._network, self._head = book.model.network, book.model.head
        self._recipe, self._book, self._gate, self._options = recipe, book, gate, options
        self._resampled, self._progress = resampled, progress
        self._output = recipe.head_input if self._head else "values"
        self._for_gpu = options.target.startswith("trt-")
        self._trained = Candidate(
            "trained", to_onnx(self._network, book.example, self._output), self._head
        )
        self.notes: list[str] = []

    def convert(self) -> list[Candidate]:
        """The trained model, and what each step made of it. The last goes to the gate."""
        if self._options.prune != "auto":
            return self._chain(self._options.prune)
        if self._for_gpu:
            self.notes.append("The pruning ratios were ranked by their speed on this CPU.")
        for ratio in self._fastest_first():
            chain = self._chain(ratio)
            if self._strain(chain[-1]) <= 1:
                break
            self.notes.append(f"Pruning by {ratio:.1%} came too near the gate's limits.")
        return chain

    def _fastest_first(self) -> list[float]:
        """The ratios that are faster than no pruning, and then 0. Timing needs no fine-tuning."""
        example = self._book.search.inputs[0]
        networks: dict[int, tuple[float, Network]] = {}
        for ratio in _AUTO_RATIOS:  # Of ratios that round to one network, the mildest stays.
            network = self._pruned(ratio)
            networks[weights(network)] = ratio, network
        graphs = [to_onnx(network, example, self._output) for _, network in networks.values()]
        times = latencies_ms([(Candidate("", graph, None).stages, example) for graph in graphs])
        ratios = [ratio for ratio, _ in networks.values()]
        order = [ratio for _, ratio in sorted(zip(times, ratios, strict=True))]
        return order[: order.index(0) + 1]

    def _pruned(self, ratio: float) -> Network:
        if not ratio:
            return copy.deepcopy(self._network)
        multiple = 16 if self._options.target.endswith("int8") else 8
        return prune(self._network, self._book.search.inputs[0], ratio, multiple)

    @cached_property
    def _tuning(self) -> Cases:
        return self._book.tuning(min(2 * self._options.steps, _MOST_TUNING_VIEWS))

    def _strain(self, candidate: Candidate) -> float:
        return self._gate.strain(candidate.stages, self._book.search)

    def _chain(self, ratio: float) -> list[Candidate]:
        chain, student = [self._trained], self._pruned(ratio)
        words = [f"{self._options.points} points"] if self._resampled else []
        if (kept := weights(student) / weights(self._network)) < 1:
            words.append(f"pruned {ratio * 100:g}% ({kept:.0%} of the weights stay)")
        elif ratio:
            self.notes.append("Nothing was pruned: the layers are as narrow as the target allows.")
        if step := ", ".join(words):
            assert self._recipe.network
            # A light pruning needs a light touch: a high rate would undo what the weights hold.
            rate = self._recipe.network.learning_rate * (
                1 if self._resampled else min(2 * ratio, 1) ** 2
            )
            distil(student, self._tuning, self._options.steps, rate, "Fine-tuning", self._progress)
            graph = to_onnx(student, self._tuning.inputs[0], self._output)
            chain.append(self._with_best_head(Candidate(step, graph, self._head)))
        if lowered := self._lower_precision(chain[-1]):
            chain.append(self._with_best_head(lowered))
        return chain

    def _lower_precision(self, before: Candidate) -> Candidate | None:
        graph, target = before.network, self._options.target
        assert graph
        if target.endswith("fp32"):
            return None
        if target.endswith("fp16"):
            half = half_nodes(graph, self._book.calibration_inputs)
            layers = [node.output[0] in half for node in weighted_layers(graph)]
            step = f"FP16 in {sum(layers)} of {len(layers)} layers"
            return Candidate(step, to_fp16(graph, half), before.head, emulated=True)

        # Rounding fits nothing to the calibration samples, so they can judge it too. Where
        # pruning has used up the margin, INT8 may still add a little.
        judges = [
            (cases, max(1.1 * self._gate.strain(before.stages, cases), 1))
            for cases in (self._book.search, self._book.calibration)
        ]

        def strain(network: ModelProto) -> float:
            stages = Candidate("", network, before.head, self._for_gpu).stages
            return max(self._gate.strain(stages, cases) / allowed for cases, allowed in judges)

        self._progress("Calibrating INT8", 0, 1, "")
        style: Style = "tensorrt" if self._for_gpu else "cpu"
        samples = self._book.calibration.inputs
        found = calibrate(graph, style, samples, strain, self._options.calibration)
        self._progress("Calibrating INT8", 1, 1, "")
        if found is None:
            self.notes.append("No layer is wide enough for INT8, so the network stays in FP32.")
            return None
        step = (
            f"INT8 ({found.method}) in {found.int8_layers} of {len(weighted_layers(graph))} layers"
        )
        return Candidate(step, found.model, before.head, self._for_gpu)

    def _with_best_head(self, candidate: Candidate) -> Candidate:
        """Refit the head on the changed features, and keep it if it is nearer the trained model."""
        if not candidate.head or (before := self._strain(candidate)) < _UNCHANGED:
            return candidate
        features = run_all(candidate.stages[:1], self._tuning.inputs, self._output)
        values = self._tuning.values.astype(float)
        head = fit_head(self._recipe, features, values, seed=0)
        refitted = replace(candidate, step=f"{candidate.step}, head refitted", head=head)
        return refitted if self._strain(refitted) < before else candidate
