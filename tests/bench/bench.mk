# make bench runs every benchmark, one at a time; BENCH='redis start' runs some.

BENCH ?= redis $(filter-out redis measure services __init__,$(basename $(notdir $(wildcard tests/bench/*.py))))

.PHONY: bench
bench: all $(BUILD)/tests/replay
	@for name in $(BENCH); do \
	    PYTHONPATH=$(CURDIR)/tests VIRTPROF_BUILD=$(abspath $(BUILD)) $(PYTHON) -m bench.$$name $(BENCH_FLAGS) \
	        || exit; \
	done
