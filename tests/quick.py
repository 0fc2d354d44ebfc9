"""Settings that make a recipe quick. A recipe that is not here is tested as it is."""

_CLOUD = ["epochs=4", "points=256", "widths=[16,32,32,32]", "batch_size=4"]
# tests/train/test_point_nets.py takes these through fewer targets than the other recipes.
COMPARISONS = ["pointnet", "pointnet2", "dgcnn", "pointmixer", "point-transformer", "pointnext"]
QUICK = {
    "bmp-net": _CLOUD,
    **dict.fromkeys(COMPARISONS, _CLOUD),
    "bioumixer": ["epochs=8", "size=64", "widths=[16,32]", "batch_size=4", "learning_rate=0.004"],
    "backbone": [
        "epochs=12",
        "size=64",
        "model=test_resnet",
        "pretrained=false",
        "batch_size=4",
        "learning_rate=0.003",
    ],
    "dinov2-ridge": ["size=64", "multiple=16", "model=test_vit", "pretrained=false"],
    "deeplab-forest": [
        "epochs=6",
        "size=96",
        "model=test_efficientnet",
        "pretrained=false",
        "width=16",
        "batch_size=4",
        "learning_rate=0.01",
    ],
    "spectral-cnn": ["epochs=20", "batch_size=8", "blocks=2"],
}
