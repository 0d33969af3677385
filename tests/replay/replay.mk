# build/tests/replay captures a program's ring records and mapped files, and replays them.

unit-tests: $(BUILD)/tests/replay

$(BUILD)/tests/replay: $(call objects_of,$(wildcard tests/replay/*.c)) $(BUILD)/agent.a
	$(call say,LINK) $(CC) $(ALL_LDFLAGS) -o $@ $^ $(HOST_LIBS)

$(BUILD)/tests/fuzz/runtime: $(call objects_of,tests/replay/runtime_trace_replay.c)

# make test-runtimes tests every version of each runtime live. They come from conda-forge.
RUNTIMES ?= $(BUILD)/runtimes
RUNTIME_VERSIONS := $(addprefix python-3.,8 9 10 11 12 13 14) $(addprefix openjdk-,8 11 17 21 25) \
                    $(addprefix nodejs-,18 20 22 24) $(addprefix php-,7.4 8.0 8.1 8.5) \
                    $(addprefix ruby-,3.1 3.2 3.3 3.4 4.0) $(addprefix dotnet-,8 9 10)
WITH_RUNTIMES = VIRTPROF_RUNTIMES=$(abspath $(RUNTIMES))

$(RUNTIMES)/%:
	$(call say,CONDA) micromamba create -q -y -p $(abspath $@) -c conda-forge $(subst -,=,$*)

.PHONY: test-runtimes runtime-traces
test-runtimes: all $(BUILD)/tests/replay | $(addprefix $(RUNTIMES)/,$(RUNTIME_VERSIONS))
	$(WITH_RUNTIMES) $(PYTEST) $(addprefix tests/e2e/test_,runtimes.py php.py ruby.py) tests/runtimes

runtime-traces: $(BUILD)/tests/replay | $(addprefix $(RUNTIMES)/,$(RUNTIME_VERSIONS))
	$(WITH_RUNTIMES) WRITES_TRACES=1 $(PYTEST) tests/e2e/test_runtime_replay.py tests/runtimes -k running_program
