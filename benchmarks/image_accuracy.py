"""Held-out scores of the camera recipes: on the real sets beside baselines, and on simulations.

Name some of pasture, masks, maize, sward, pots and orchard to run only those.
"""

import sys
from dataclasses import replace

import numpy as np
import PIL.Image
import rasterio
import timm
import torch
from sklearn.ensemble import RandomForestRegressor

from benchmarks.common import DATA
from benchmarks.runs import FOLDER, REQUESTS, exported, trained
from benchmarks.scoring import compare, out_of_fold, ridge
from edge_runtime.cli.terminal import print_table
from edge_runtime.formats.table import format_csv
from edge_runtime.sim.datasets import write_dataset
from edge_train.request import Request
from edge_train.tuning import tune


@torch.no_grad()
def dinov2_tokens(paths):
    """The baseline's features, from timm and Pillow alone."""
    model = timm.create_model("vit_small_patch14_dinov2.lvd142m", True, img_size=(224, 448)).eval()
    for path in paths:
        pixels = np.asarray(PIL.Image.open(path).resize((448, 224))) / 255
        image = torch.tensor((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225))
        yield model(image.permute(2, 0, 1)[None].float())[0].numpy()


def pasture():
    names = ("dinov2-ridge", "fractal", "deeplab-forest")
    records = {name: trained(f"pasture-{name}").record for name in names}
    plan = records["fractal"].plan
    features = list(dinov2_tokens(DATA / "pasture" / row.path for row in plan.rows))
    models = {name: record.held_out for name, record in records.items()}
    compare("pasture", plan, out_of_fold(ridge(), features, plan), models)


def mean_iou(confusions):
    hits = np.einsum("...ii->...i", confusions)
    return (hits / (confusions.sum(-1) + confusions.sum(-2) - hits)).mean(-1)


def masks():
    name = "wheat-masks-deeplab-forest"
    record, predictor, confusions = trained(name).record, exported(name, "fp32"), []
    for row in record.plan.masks:
        if row.photo.fold == "validation":
            photo = DATA / "wheat-masks" / row.photo.path
            wanted = np.asarray(PIL.Image.open(DATA / "wheat-masks" / row.mask))
            green = np.asarray(PIL.Image.open(photo)).astype(int) @ [-1, 2, -1] >= 20
            found = predictor.segment(photo.read_bytes())[1], green
            confusions.append(
                [np.bincount((2 * wanted + x).ravel(), minlength=4).reshape(2, 2) for x in found]
            )
    confusions = np.array(confusions)
    draws = np.random.default_rng(0).integers(len(confusions), size=(10_000, len(confusions)))
    gaps = np.percentile(mean_iou(confusions[draws].sum(1)) @ [1, -1], [5, 95]).round(3)
    print(
        "wheat-masks mIoU of deeplab-forest, and of excess green:",
        mean_iou(confusions.sum(0)).round(3),
    )
    print("90% range of the difference:", gaps, "\n", record.mask_score)
    worst = mean_iou(confusions[:, 0]).argmin()
    print("Without the one worst mask:", mean_iou(np.delete(confusions, worst, 0).sum(0)).round(3))


def nested(name, over):
    """For each fold: choose the settings on the other folds alone, then predict that fold."""
    request, plan, held_out = REQUESTS[name], trained(name).record.plan, []

    def table(folder, column, cells):
        path = FOLDER / f"{name}-nested" / folder / "labels.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = [[str(request.table.parent / r.path), r.labels[0], cell] for r, cell in cells]
        path.write_text(format_csv(["path", *request.labels, column], rows))
        return replace(request, table=path)

    for fold in sorted({row.fold for row in plan.rows}):
        inner = table(f"inner{fold}", "fold", [(r, r.fold) for r in plan.rows if r.fold != fold])
        best = tune(inner, over=over, out=inner.table.parent)[1][0]
        outer = table(
            f"outer{fold}", "split", [(r, "val" if r.fold == fold else "train") for r in plan.rows]
        )
        held_out += trained(
            f"{name}-nested/run{fold}", replace(outer, settings=best.settings)
        ).record.held_out
    return sorted(held_out, key=lambda prediction: prediction.row)


def maize():
    record, features = trained("maize-spectral-cnn").record, []
    for row in record.plan.rows:
        with rasterio.open(DATA / "maize" / row.path) as raster:
            bands = raster.read(masked=True).reshape(raster.count, -1)
        features.append(np.r_[bands.mean(1), bands.std(1)])
    forest = RandomForestRegressor(300, min_samples_leaf=3, random_state=0)
    searched = nested("maize-spectral-cnn", ["epochs=10,25", "head=[],[forest]"])
    models = {"spectral-cnn": record.held_out, "spectral-cnn, nested search": searched}
    compare("maize", record.plan, out_of_fold(forest, features, record.plan), models)


def simulated(kind, count):
    table = FOLDER / kind / "labels.csv"
    return table if table.exists() else write_dataset(table.parent, kind, count, seed=1)


def sward():
    table, species = simulated("sward", 120), ["grass", "clover", "weeds"]
    settings = ["size=256", "epochs=10", "classes=[soil,grass,clover,weeds]"]
    # The masks are of other simulated photos, so the network has seen none of those scored.
    others = FOLDER / "sward-masks/labels.csv"
    others = others if others.exists() else write_dataset(others.parent, "sward", 80, seed=2)
    request = Request(table, species, ["g/m2"], settings=settings, masks=others)
    record = trained("sward-deeplab-forest", request).record
    measured = np.array([row.labels for row in record.plan.rows])
    predicted = np.array([p.values or p.mean for p in record.held_out])
    shares = [masses / masses.sum(1, keepdims=True) for masses in (measured, predicted)]
    gaps = np.abs(shares[0] - shares[1]).mean(0)
    rows = [[s.label, s.rmse, s.mean_rmse, gap] for s, gap in zip(record.scores, gaps, strict=True)]
    print(f"Simulated sward: mIoU {record.mask_score.mean_iou:.3f}")
    print_table(["species", "RMSE", "of the mean", "MAE of its fraction"], rows)


def study(title, request, over):
    trials = tune(request, over=over, out=FOLDER / "studies")[1]
    names = list(trials[0].rmse)
    print_table([title, *names], [[" ".join(t.settings), *t.rmse.values()] for t in trials])


def pots():
    labels = ["dry", "fresh", "height"], ["g/plant", "g/plant", "cm"]
    request = Request(simulated("pots", 200), *labels, recipe="fractal")
    study("simulated pots: RMSE", request, ["head=linear,svr,forest", "fractal=true,false"])


def orchard():
    request = Request(simulated("orchard", 300), ["yield"], ["kg/tree"])
    study("simulated orchard: RMSE", request, ["tile=21,41,61"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pasture, masks, maize, sward, pots, orchard)}
    for name in sys.argv[1:] or parts:
        parts[name]()
