# Tests in real guests, under QEMU. Most run two files at a time; those that measure steal time run alone.
# QUICK=1 leaves out those that are marked as slow.

.PHONY: test-lab test-lab-together test-lab-alone
test-lab: test-lab-together
	@$(MAKE) test-lab-alone

test-lab-together: all agent-x86_64 agent-arm64
	$(PYTEST) -m 'not alone $(if $(QUICK),and not slow)' -n 2 --dist loadfile tests/lab

test-lab-alone: all agent-x86_64 agent-arm64
	$(PYTEST) -m alone tests/lab
