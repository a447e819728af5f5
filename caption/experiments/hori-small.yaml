# Hori's comparison at a size that suits some hundred clips and a CPU. The store has vgg16 and i3d.
settings:
  projection: 256
  hidden: 256
  attention: 128
  epochs: 5
  learning_rate: 0.002
  final_learning_rate: 0.0005
seeds: [0, 1]
baseline: Naive Fusion
experiments:
  VGG-16: {model: temporal-attention, features: [vgg16]}
  I3D: {model: temporal-attention, features: [i3d]}
  Naive Fusion: {model: naive-fusion, features: [vgg16, i3d]}
  Attentional Fusion: {model: attentional-fusion, features: [vgg16, i3d]}
