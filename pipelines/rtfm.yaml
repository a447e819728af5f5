description: I3D ResNet-50 on ten crops of each 16 frames, in the layout that RTFM reads
features:
  i3d: {extractor: i3d, fps: 30, window: 8, stride: 2, resize: crop, crops: 10}
