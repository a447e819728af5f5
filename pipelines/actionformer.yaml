description: Two-stream Inception I3D on windows of 16 frames, 4 apart, in the layout that ActionFormer and OpenTAD read
fps: 30
features:
  i3d_rgb: {extractor: inception-i3d, window: 16, hop: 4, rows: window, last_window: drop}
  i3d_flow: {extractor: inception-i3d-flow, window: 16, hop: 4, rows: window, last_window: drop}
