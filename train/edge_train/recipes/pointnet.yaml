# PointNet (Qi et al. 2017), for comparison with bmp-net.
preprocess:
  kind: cloud
  features: heights
  sampling:
    points: 4096
    neighbours: []
network:
  name: pointnet
  options:
    widths: [32, 64, 128, 256]
  statistics: true
  epochs: 80
  batch_size: 8
  learning_rate: 0.002
search:
  learning_rate: {low: 0.0003, high: 0.005, log: true}
  contrast.name: [none, pscdr]
