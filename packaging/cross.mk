# make agent ARCH=arm64 (or x86_64) writes build/ARCH/virtprof-agent, on either kind of machine.

NATIVE_ARCH := $(subst aarch64,arm64,$(shell uname -m))
ARCH ?= $(NATIVE_ARCH)
agent_arch = $(subst aarch64,arm64,$(subst amd64,x86_64,$(ARCH)))

.PHONY: agent agent-x86_64 agent-arm64
agent: agent-$(agent_arch)

agent-$(NATIVE_ARCH): $(BUILD)/virtprof-agent
	@install -C -D $< $(BUILD)/$(NATIVE_ARCH)/virtprof-agent

$(filter-out agent-$(NATIVE_ARCH),agent-x86_64 agent-arm64): agent-%:
	@sysroot=$$(packaging/unpack.sh sysroot $*) && \
	$(MAKE) BUILD=$(BUILD)/$* SYSROOT="$$sysroot" TRIPLET=$(subst arm64,aarch64,$*)-linux-gnu \
	        $(BUILD)/$*/virtprof-agent

agent-%:
	$(error there is no agent for '$*': use ARCH=x86_64 or ARCH=arm64)

ifdef SYSROOT
override CC := $(CLANG) --target=$(TRIPLET) --sysroot=$(SYSROOT)
override LDFLAGS += -fuse-ld=lld
override PKG_CONFIG := PKG_CONFIG_PATH= PKG_CONFIG_SYSROOT_DIR=$(SYSROOT) \
                       PKG_CONFIG_LIBDIR=$(SYSROOT)/usr/lib/$(TRIPLET)/pkgconfig $(PKG_CONFIG)
BPF_FLAGS += --sysroot=$(SYSROOT)
endif
