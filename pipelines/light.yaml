description: ResNet-18 at 2 fps and MFCCs, for a laptop
features:
  resnet18: {extractor: timm, model: resnet18.a1_in1k, fps: 2}
  mfcc: {extractor: mfcc}
