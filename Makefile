# Every target sets up what it needs: see scripts/environment.py.
PYTHON ?= python3
FILE ?= submissions
ARGS ?=

# Through the environment, so that the shell never reads a path as code.
override FILE := $(value FILE)
export FILE

with = python="$$("$(PYTHON)" scripts/environment.py $(1))" && "$$python"

.PHONY: check test lint

# Exit code 3 means that something could not be run, which is to be expected without a GPU.
check:
	@case "$$FILE" in "~/"*) FILE="$$HOME/$${FILE#??}";; esac; \
	$(call with,+triton) -m popcorn_kit check $(ARGS) -- "$$FILE"; status=$$?; \
	if [ $$status = 3 ] && ! nvidia-smi -L >/dev/null 2>&1; then \
		echo "Nothing failed. There is no GPU here, and the files marked not-run were not run." >&2; \
		status=0; \
	fi; \
	exit $$status

test:
	@$(call with,test +optuna +triton +test-tools) -m pytest \
		$$("$$python" -c "import xdist" 2>/dev/null && echo --numprocesses auto --maxprocesses 8) $(ARGS)

# The problems share module names, so mypy takes each with its own submissions.
lint:
	@$(call with,lint optuna +triton) -m ruff check . && "$$python" -m ruff format --check . && \
	"$$python" -m mypy popcorn_kit scripts benchmarks && \
	for folder in problems/*/; do \
		MYPYPATH=problems "$$python" -m mypy --cache-dir .mypy_cache/problems --allow-untyped-decorators \
			$$folder*.py submissions/$$(basename $$folder)/*.py || exit; \
	done
