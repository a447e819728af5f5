description: Shots, picture quality, text on screen, and a small network to find duplicates, for `select`
features:
  shots: {extractor: shots}
  transitions: {extractor: transitions}
  quality: {extractor: quality}
  ocr: {extractor: ocr}
  screen_text: {extractor: screen-text}
  text_cover: {extractor: text-cover}
  resnet18: {extractor: timm, model: resnet18.a1_in1k, fps: 1}
