# make bench runs every benchmark, one at a time; BENCH='redis start' runs some.

BENCH ?= redis $(filter-out redis measure services __init__,$(basename $(notdir $(wildcard tests/bench/*.py))))

$(BUILD)/tests/fleet_loader: $(call objects_of,tests/bench/fleet_loader.c) $(BUILD)/host.a $(BUILD)/agent.a
	$(call say,LINK) $(CC) $(ALL_LDFLAGS) -o $@ $^ $(HOST_LIBS)

.PHONY: bench
bench: all $(BUILD)/tests/replay $(BUILD)/tests/fleet_loader
	@for name in $(BENCH); do \
	    PYTHONPATH=$(CURDIR)/tests VIRTPROF_BUILD=$(abspath $(BUILD)) $(PYTHON) -m bench.$$name $(BENCH_FLAGS) \
	        || exit; \
	done
