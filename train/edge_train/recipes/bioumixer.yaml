# BioUMixer with Focal-L1 and SCDR. docs/papers.md says which settings are the paper's.
preprocess:
  kind: photo
  size: 224
network:
  name: bioumixer
  options:
    widths: [32, 64, 128, 256]
    feature_block: true
    bio_block: true
    u_residuals: true
    drop_path: 0.1
  contrast:
    name: scdr
    tau: 0.2
    theta: 4
  epochs: 80
  batch_size: 8
  learning_rate: 0.001
ablate: [u_residuals, feature_block, bio_block]
search:
  learning_rate: {low: 0.0002, high: 0.005, log: true}
  tau: {low: 0.05, high: 1.0, log: true}
  weight: {low: 0.01, high: 1.0, log: true}
