# make setup GOALS installs the packages that the goals need, and then makes them.

SETUP = CC='$(CC)' CPPFLAGS='$(CPPFLAGS)' CLANG='$(CLANG)' PYTHON='$(PYTHON)' packaging/setup.sh

.PHONY: setup
setup:
	@$(SETUP) $(patsubst agent,agent-$(agent_arch),$(filter-out setup,$(MAKECMDGOALS)))

# Whatever is compiled waits for the generated files, and so for the packages.
MADE_FIRST := $(GENERATED) $(BPF_SKELETONS:.skel.h=.bpf.o)
ifneq ($(filter setup,$(MAKECMDGOALS)),)
$(MADE_FIRST) $(LINTERS) format sanitized-unit-tests agent-x86_64 agent-arm64: | setup
else ifeq ($(MAKELEVEL),0)
$(MADE_FIRST): | $(BUILD)/has-build-packages
$(HOST_OBJECTS): | $(BUILD)/has-host-packages
endif

$(BUILD)/has-%-packages: packaging/setup.sh
	@$(SETUP) --check $*
	@mkdir -p $(@D) && touch $@
$(BUILD)/has-host-packages: | $(BUILD)/has-build-packages
