description: hori2017 with I3D in place of C3D
fps: 24
features:
  vgg16: {extractor: vgg16}
  i3d: {extractor: i3d, fps: 30}  # the rate that its weights were trained at
  mfcc: {extractor: mfcc}
