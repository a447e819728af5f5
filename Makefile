PYTHON ?= python3
BIN := .venv/bin
OUT := demo-output

.PHONY: install demo test lint

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable .
	touch $@

.venv/.dev-installed: .venv/.installed
	$(BIN)/pip install --editable ".[dev]"
	touch $@

demo: .venv/.installed
	$(BIN)/python demo/draw.py $(OUT)
	$(BIN)/featurize extract --manifest $(OUT)/clips.jsonl --pipeline demo/pipeline.yaml --out $(OUT)/demo.zarr
	$(BIN)/caption train --store $(OUT)/demo.zarr --config demo/train.yaml --out $(OUT)/run
	$(BIN)/caption decode $(OUT)/run --store $(OUT)/demo.zarr --split test --out $(OUT)/predictions.json
	@cat $(OUT)/predictions.json
	$(BIN)/caption evaluate $(OUT)/predictions.json --store $(OUT)/demo.zarr --split test --no-meteor
	$(BIN)/caption explain $(OUT)/run --store $(OUT)/demo.zarr --top 6 --html $(OUT)/report.html

test: .venv/.dev-installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
