description: For search and serve, the shots, SigLIP 2 on a frame a second, and what is said (needs the hf extra)
features:
  shots: {extractor: shots}
  siglip2: {extractor: hf-image, model: google/siglip2-base-patch16-224, fps: 1}
  transcript: {extractor: transcript}
  meaning: {extractor: sentence-embedding, of: transcript}
