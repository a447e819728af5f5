description: SigLIP and X-CLIP on 8 spread frames, and Whisper's encoder (needs the hf extra)
features:
  siglip: {extractor: hf-image, model: google/siglip-base-patch16-224, count: 8}
  xclip: {extractor: xclip, resize: squash}
  whisper: {extractor: whisper}
