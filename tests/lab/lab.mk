# Tests in real guests, under QEMU.

.PHONY: test-lab
test-lab: all agent-x86_64 agent-arm64
	$(PYTEST) tests/lab
