features:
  resnet18: {extractor: timm, model: resnet18.a1_in1k, fps: 4}
  mfcc: {extractor: mfcc}
