description: hori2017 with Kim's Inception I3D in place of C3D
fps: 24
features:
  vgg16: {extractor: vgg16}
  i3d: {extractor: inception-i3d, fps: 25}  # the rate that its weights were trained at
  mfcc: {extractor: mfcc}
