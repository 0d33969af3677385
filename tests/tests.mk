# Tests and linters. Included by the Makefile.

# The system's own, which has the distribution's pytest.
PYTHON ?= /usr/bin/python3
PYTEST = VIRTPROF_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest $(PYTEST_FLAGS)
# How many files of tests run at a time. Most tests wait for something, so it can exceed the cores.
TEST_JOBS ?= 3
IN_PARALLEL = -n $(TEST_JOBS) --dist loadfile

# One build serves the unit tests, the end-to-end tests and the fuzzers.
SANITIZED = $(MAKE) CC=$(CLANG) CFLAGS='-O1 -gline-tables-only' BUILD=$(BUILD)/$(1) SANITIZE=$(SANITIZERS_$(1))
SANITIZERS_asan := address,undefined,fuzzer-no-link
SANITIZERS_tsan := thread
# Older sanitizers cannot lay out their memory under a new kernel's wider randomization.
SANITIZED_PYTEST = VIRTPROF_BUILD=$(abspath $(BUILD))/$(1) setarch -R $(PYTHON) -m pytest $(PYTEST_FLAGS)

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
UNIT_SUPPORT := $(call objects_of,$(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c)))

.PHONY: test unit-tests sanitized-unit-tests lint format

unit-tests: $(UNIT_TESTS)

$(BUILD)/tests/support.a: $(UNIT_SUPPORT)
$(BUILD)/tests/unit/%: $(BUILD)/objects/tests/unit/%.o $(BUILD)/tests/support.a $(BUILD)/host.a $(BUILD)/agent.a
	$(call say,LINK) $(CC) $(ALL_LDFLAGS) -o $@ $^ $(HOST_LIBS) -lcmocka

sanitized-unit-tests:
	+@$(call SANITIZED,asan) unit-tests

test: all unit-tests sanitized-unit-tests
	$(PYTEST) $(IN_PARALLEL) tests/unit tests/e2e

# E2E chooses files by name, as in: make test-asan E2E='record store'
e2e_files = $(foreach name,$(or $(E2E),$(1)),$(wildcard tests/e2e/test_$(name).py))

.PHONY: test-asan test-tsan
test-asan: | $(GENERATED)
	+@$(call SANITIZED,asan) all $(BUILD)/asan/tests/replay
	$(call SANITIZED_PYTEST,asan) $(IN_PARALLEL) $(call e2e_files,*)

# What has more than one thread: the agent's ring buffers and uplink, the collector, the web server, top.
THREADED := collect control record stream tls top web
test-tsan: | $(GENERATED)
	+@$(call SANITIZED,tsan) all
	TSAN_OPTIONS=die_after_fork=0:suppressions=$(abspath tests/e2e/tsan.supp) \
	    $(call SANITIZED_PYTEST,tsan) $(call e2e_files,$(THREADED))

in_tree = $(shell find common probe proto report agent host tests packaging -name '$(1)' 2>/dev/null)

format:
	@clang-format -i $(call in_tree,*.[ch])

# `make build/tidy/common/map.c` checks one file. clang-tidy writes no list of headers itself.
# The analyzer takes it that no function of a system header frees, as those of libbpf do.
TIDY_FLAGS = $(ALL_CPPFLAGS) -std=gnu11 --no-system-header-prefix=bpf/
# The analyzer's own budget, 225000 steps a function, takes ten minutes of CPU for the tree.
TIDY_STEPS ?= 25000
TIDY_BUDGET = -Xclang -analyzer-config -Xclang max-nodes=$(TIDY_STEPS)
$(BUILD)/tidy/%.bpf.c: TIDY_FLAGS = $(BPF_FLAGS)
$(BUILD)/tidy/%.c: %.c .clang-tidy | $(GENERATED)
	@mkdir -p $(@D) && $(CLANG) $(TIDY_FLAGS) -MM -MP -MT $@ -MF $@.d $<
	$(call say,TIDY) clang-tidy --quiet $< -- $(TIDY_FLAGS) $(TIDY_BUDGET) >$@ 2>&1 || { cat $@; false; }

LINTERS := lint-layout lint-includes lint-warnings lint-tidy lint-python lint-shell
.PHONY: $(LINTERS)
lint: $(LINTERS)

lint-layout:
	@clang-format --dry-run --Werror $(call in_tree,*.[ch])

lint-includes:
	@$(PYTHON) tests/lint/includes.py .

# CI has built the programs that it tests in this way, and names their folder.
STRICT ?= $(BUILD)/strict
lint-warnings:
	@$(MAKE) BUILD=$(STRICT) WERROR=-Werror all unit-tests

lint-tidy: $(addprefix $(BUILD)/tidy/,$(call in_tree,*.c))

lint-python:
	@$(PYTHON) -m flake8 tests

lint-shell:
	@shellcheck .ci/run $(call in_tree,*.sh)
