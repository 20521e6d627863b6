PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
AZURITE := $(abspath $(VENV))/azurite
# Fetches what the pom.xml in a folder lists, into a folder of the environment.
jars = cmp -s $(1)/pom.xml $(VENV)/$(2)/pom.xml || ! command -v mvn >/dev/null || { rm -rf $(VENV)/$(2) \
	&& mvn -B -q -f $(1)/pom.xml dependency:copy-dependencies -DoutputDirectory=$(abspath $(VENV))/$(2) \
	&& cp $(1)/pom.xml $(VENV)/$(2); }

# The markers of the tests that need more than Python. pyproject.toml describes them.
EXTERNAL := server or browser or real_year or dbt
# The tests write many small files, so use a memory file system if it has 2 GB free.
TEST_TMPDIR ?= $(shell df -Pk /dev/shm 2>/dev/null | awk 'NR == 2 && $$4 > 2000000 { print "/dev/shm" }')
PYTEST = $(if $(TEST_TMPDIR),TMPDIR=$(TEST_TMPDIR)) $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo live test test-all test-external programs bytecode lint benchmark

demo: $(VENV)/.installed
	$(BIN)/lakehouse demo

live: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable '.[postgres]'
	$(BIN)/python -m lakehouse.examples.live

# Each core has a pytest worker, so thread pools would only compete. test-external keeps them.
test: lint bytecode
	POLARS_MAX_THREADS=1 OMP_NUM_THREADS=1 $(PYTEST) -m 'not ($(EXTERNAL))' $(ARGS)

test-all: programs test test-external

test-external: programs bytecode
	$(PYTEST) -m '$(EXTERNAL)' $(ARGS)

# Installs what Debian lacks: SeaweedFS if micromamba is there, Delta Kernel and Kafka if Maven is,
# and Azurite if npm is. Names whatever else is missing.
programs: $(VENV)/.installed-dev $(VENV)/dbt/.installed
	@$(call jars,lakehouse_tests/storage/jvm_reader,delta-kernel)
	@$(call jars,lakehouse_tests/sources/logs,kafka)
	@command -v weed >/dev/null || [ -x $(VENV)/servers/bin/weed ] || ! command -v micromamba >/dev/null \
		|| micromamba create -y -q -p $(abspath $(VENV))/servers -c conda-forge seaweedfs
	@command -v actionlint >/dev/null || [ -x $(VENV)/actionlint/bin/actionlint ] || ! command -v micromamba >/dev/null \
		|| micromamba create -y -q -p $(abspath $(VENV))/actionlint -c conda-forge actionlint
	@command -v azurite-blob >/dev/null || [ -x $(AZURITE)/node_modules/.bin/azurite-blob ] || ! command -v npm >/dev/null \
		|| npm install --prefix $(AZURITE) --ignore-scripts --no-audit --no-fund --loglevel error azurite@3.37.0
	@$(BIN)/python -m lakehouse_tests.servers

# Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile the package again.
bytecode: $(VENV)/.installed-dev
	@$(BIN)/python -m compileall -q lakehouse

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.installed-dev
	$(BIN)/python -m lakehouse_tests.benchmarks $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Name one with make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed

# dbt and mypy want different versions of pathspec, so the tests have dbt in an environment apart.
$(VENV)/dbt/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m venv $(VENV)/dbt
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["dbt"], sep="\n")' \
		| $(VENV)/dbt/bin/python -m pip install --quiet -r /dev/stdin
	touch $@
