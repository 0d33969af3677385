# Tests and linters. Included by the Makefile.

# The system's own, which has the distribution's pytest.
PYTHON ?= /usr/bin/python3
PYTEST = VIRTPROF_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest $(PYTEST_FLAGS)

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
UNIT_SUPPORT := $(call objects_of,$(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c)))

.PHONY: test unit-tests lint format

unit-tests: $(UNIT_TESTS)

$(BUILD)/tests/support.a: $(UNIT_SUPPORT)
$(BUILD)/tests/unit/%: $(BUILD)/objects/tests/unit/%.o $(BUILD)/tests/support.a $(BUILD)/host.a $(BUILD)/agent.a
	$(call say,LINK) $(CC) $(ALL_LDFLAGS) -o $@ $^ $(HOST_LIBS) -lcmocka

test: all unit-tests
	@$(MAKE) BUILD=$(BUILD)/asan SANITIZE=address,undefined unit-tests
	$(PYTEST) tests/unit tests/e2e

in_tree = $(shell find common probe proto report agent host tests packaging -name '$(1)' 2>/dev/null)

format:
	@clang-format -i $(call in_tree,*.[ch])

# `make build/tidy/common/map.c` checks one file.
$(BUILD)/tidy/%: % .clang-tidy | $(GENERATED)
	$(call say,TIDY) clang-tidy --quiet $< -- $(ALL_CPPFLAGS) -std=gnu11 >$@ 2>&1 || { cat $@; false; }

lint: $(addprefix $(BUILD)/tidy/,$(filter-out %.bpf.c,$(call in_tree,*.c)))
	@clang-format --dry-run --Werror $(call in_tree,*.[ch])
	@$(MAKE) BUILD=$(BUILD)/strict WERROR=-Werror all unit-tests
	$(PYTHON) -m flake8 tests
