# DeepLabv3+ gives the share of each class, and a random forest turns those into dry matter.
preprocess:
  kind: photo
  size: 352
  square: false
network:
  name: deeplab
  task: masks
  options:
    model: mobilenetv2_100.ra_in1k
    pretrained: true
    width: 128
    squeeze_excite: true
  epochs: 20
  batch_size: 4
  learning_rate: 0.001
head: [forest]
composition: true
ablate: [squeeze_excite]
search:
  learning_rate: {low: 0.0002, high: 0.003, log: true}
  squeeze_excite: [true, false]
