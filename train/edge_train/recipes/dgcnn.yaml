# DGCNN (Wang et al. 2019), for comparison with bmp-net. Its search is quadratic in the points.
preprocess:
  kind: cloud
  features: heights
  sampling:
    points: 1024
    neighbours: [20]
network:
  name: dgcnn
  options:
    widths: [32, 64, 128, 256]
    dynamic: true
  statistics: true
  epochs: 80
  batch_size: 8
  learning_rate: 0.002
search:
  learning_rate: {low: 0.0003, high: 0.005, log: true}
  contrast.name: [none, pscdr]
