description: CLIP ViT-B/32 and SlowFast for each 2 seconds, in the layout that Moment-DETR reads (needs the hf extra)
features:
  clip: {extractor: hf-image, model: openai/clip-vit-base-patch32, fps: 0.5}
  slowfast: {extractor: slowfast, fps: 32}  # at which its 32 frames, two apart, last 2 seconds
