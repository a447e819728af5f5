# Hori et al., table 2, with its rows of table 4. The store is MSR-VTT, extracted with the hori2017 pipeline.
settings: {preset: hori2017}
baseline: Naive Fusion (AV)
human: true
experiments:
  Naive Fusion (V): {model: naive-fusion, features: [vgg16, c3d]}
  Naive Fusion (AV): {model: naive-fusion, features: [vgg16, c3d, mfcc]}
  Attentional Fusion (V): {model: attentional-fusion, features: [vgg16, c3d]}
  Attentional Fusion (AV): {model: attentional-fusion, features: [vgg16, c3d, mfcc]}
