site_name: featurize and caption
site_dir: site
exclude_docs: /site/
hooks: [docs/site/hooks.py]
use_directory_urls: false
theme:
  name: material
  font: false  # the site asks nothing of other hosts
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

# The tests run the pages' examples in this order.
nav:
  - index.md
  - Features:
      - first-features.md
      - datasets.md
      - pipelines.md
      - any-model.md
      - windows.md
      - weights.md
      - transcripts.md
      - shots.md
      - flow.md
      - search.md
      - serve.md
      - export.md
      - curating.md
      - store.md
      - extending.md
  - Captions:
      - describe.md
      - training.md
      - finetuning.md
      - better-captions.md
      - scoring.md
      - papers.md
  - At work:
      - clusters.md
      - troubleshooting.md
      - python.md
      - performance.md
  - Reference:
      - commands.md
      - api.md
      - networks.md
      - extractors.md
      - settings.md
      - models.md
      - decoding.md
      - engines.md
      - formats.md
      - glossary.md
      - licences.md
      - architecture.md
