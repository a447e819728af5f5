description: VGG-16 fc7, C3D fc6 and MFCCs, as in Hori et al. (2017)
fps: 24
features:
  vgg16: {extractor: vgg16}
  c3d: {extractor: c3d}
  mfcc: {extractor: mfcc}
