"""Real guests under QEMU, and the tests that need them."""
