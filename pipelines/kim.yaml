description: Inception I3D at 25 fps, as in Kim et al. (2020) and VATEX
features:
  i3d: {extractor: inception-i3d, fps: 25}
