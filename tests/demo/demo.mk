# The whole path at work: agent, collector, store, report.

.PHONY: demo
demo: all $(BUILD)/demo/shares
	@tests/demo/demo.sh $(BUILD) $(BUILD)/demo/shares

$(BUILD)/demo/shares: tests/workloads/shares.c tests/workloads/spin.h | $(GENERATED)
	$(call say,CC) $(CC) -D_GNU_SOURCE -O2 -fomit-frame-pointer -pthread -o $@ $<
