# BMP_Net with Focal-L1 and PSCDR. docs/papers.md says which settings are the paper's.
preprocess:
  kind: cloud
  features: heights
  sampling:
    points: 4096
    neighbours: [8, 16, 16, 16]
network:
  name: bmp-net
  options:
    widths: [32, 64, 128, 256]
    pfmixer: true
    transition: true
    attention: true
  statistics: true
  contrast:
    name: pscdr
    tau: 0.5
    mu: 0.05
    lam: 0.003
  epochs: 80
  batch_size: 8
  learning_rate: 0.002
ablate: [pfmixer, transition, attention]
search:
  learning_rate: {low: 0.0003, high: 0.005, log: true}
  tau: {low: 0.05, high: 1.0, log: true}
  mu: {low: 0.01, high: 0.5, log: true}
  lam: {low: 0.001, high: 0.1, log: true}
