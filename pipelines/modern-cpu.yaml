description: SigLIP on 4 spread frames, and MFCCs (needs the hf extra)
features:
  siglip: {extractor: hf-image, model: google/siglip-base-patch16-224, count: 4}
  mfcc: {extractor: mfcc}
