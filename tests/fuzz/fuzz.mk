# make fuzz runs each fuzzer for FUZZ_SECONDS; FUZZ_SECONDS=0 is the short, seeded pass.

FUZZ_SECONDS ?= 300
FUZZERS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/fuzz/*.c))

.PHONY: fuzz fuzzers
fuzzers: $(FUZZERS)

$(BUILD)/tests/fuzz/%: $(BUILD)/objects/tests/fuzz/%.o $(BUILD)/host.a $(BUILD)/agent.a
	$(call say,LINK) $(CC) $(ALL_LDFLAGS) -fsanitize=fuzzer -o $@ $(filter %.o,$^) $(filter %.a,$^) $(HOST_LIBS)

fuzz: | $(GENERATED)
	+@$(call SANITIZED,asan) fuzzers
	FUZZ_SECONDS=$(FUZZ_SECONDS) $(call SANITIZED_PYTEST,asan) -n $(TEST_JOBS) -rP tests/fuzz
