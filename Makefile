# make               both programs, in build/
# make setup GOALS   first installs the packages that those goals need
# make demo          profiles real processes through agent, collector and report
# make test          unit and end-to-end tests; test-lab boots real guests
# make agent         the static agent alone, for ARCH=x86_64 or arm64
# make install       also deb and dist, which pack both architectures' agents
# make lint, format, bench, clean

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.SECONDARY:
.DEFAULT_GOAL := all

# Use every core, unless the command line says otherwise or `clean` must come first.
ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc 2>/dev/null || echo 1)
endif
ifneq ($(filter clean,$(MAKECMDGOALS)),)
.NOTPARALLEL:
endif

BUILD ?= build
PREFIX ?= /usr/local
CFLAGS ?= -O2 -g -fstack-protector-strong -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2
LDFLAGS ?= -Wl,-z,relro,-z,now
CLANG ?= clang
BPFTOOL ?= $(or $(shell PATH=$$PATH:/usr/sbin command -v bpftool),bpftool)
PKG_CONFIG ?= pkg-config

# What to build for. packaging/cross.mk sets these for the other architecture.
SYSROOT :=
TRIPLET := $(shell uname -m)-linux-gnu

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla $(WERROR)
ALL_CPPFLAGS = -D_GNU_SOURCE -I. -I$(BUILD)/generated $(CPPFLAGS)
ALL_CFLAGS = -std=gnu11 -pthread -ffunction-sections -fdata-sections $(WARNINGS) $(CFLAGS)
ALL_LDFLAGS = -pthread -Wl,--gc-sections $(CFLAGS) $(LDFLAGS)

# A sanitized build goes in a folder of its own: make BUILD=build/asan SANITIZE=address,undefined
ifdef SANITIZE
override CFLAGS += -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
override CPPFLAGS += -DIS_SANITIZED=1
endif
AGENT_LINKING := $(if $(SANITIZE),,-static)

AGENT_PACKAGES := libdw libelf libbpf libprotobuf-c libzstd zlib liblzma jansson openssl \
                  libutf8proc libseccomp
AGENT_LIBS = $(shell $(PKG_CONFIG) --static --libs $(AGENT_PACKAGES)) -liberty -lpfm -lm
HOST_PACKAGES := $(AGENT_PACKAGES) libevent libevent_pthreads libevent_openssl sqlite3 libvirt \
                 libxml-2.0 ncursesw libcurl libisal
HOST_LIBS = $(shell $(PKG_CONFIG) --libs $(HOST_PACKAGES)) -liberty -lpfm -lm
# libxml2's headers are in a folder of their own.
XML_CPPFLAGS = $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags-only-I libxml-2.0))
$(BUILD)/objects/host/virt/domain_xml.o $(BUILD)/tidy/host/virt/domain_xml.c: ALL_CPPFLAGS += $(XML_CPPFLAGS)

sources_in = $(sort $(filter-out %/main.c %.bpf.c,$(wildcard $(1:=/*.c) $(1:=/*/*.c) $(1:=/*/*/*.c))))
objects_of = $(patsubst %.c,$(BUILD)/objects/%.o,$(1))

PROTOS := $(wildcard proto/*.proto host/*/*.proto)
PROTO_SOURCES := $(PROTOS:%.proto=$(BUILD)/generated/%.pb-c.c)
BPF_SKELETONS := $(patsubst %.bpf.c,$(BUILD)/generated/%.skel.h,$(wildcard agent/*/*.bpf.c))
PAGE_BUNDLES := $(addprefix $(BUILD)/generated/report/page.,js css)
GENERATED := $(PROTO_SOURCES) $(BPF_SKELETONS) $(PAGE_BUNDLES)

AGENT_OBJECTS := $(call objects_of,$(call sources_in,common probe proto report agent) \
                                   $(filter $(BUILD)/generated/proto/%,$(PROTO_SOURCES)))
HOST_OBJECTS := $(call objects_of,$(call sources_in,host) \
                                  $(filter $(BUILD)/generated/host/%,$(PROTO_SOURCES)))

# V=1 shows whole command lines.
say = $(if $(V),,@printf '  %-6s %s\n' $(1) $@;) mkdir -p $(@D);

.PHONY: all clean
all: $(BUILD)/virtprof $(BUILD)/virtprof-agent

# glibc warns that dlopen() and getaddrinfo() can load libraries. The agent sees to it that they
# never do (proto/net/tls.c, proto/net/transport.c), so those warnings are left out.
$(BUILD)/virtprof-agent: $(call objects_of,agent/commands/main.c) $(BUILD)/agent.a
	$(call say,LINK) $(CC) $(ALL_LDFLAGS) $(AGENT_LINKING) -o $@ $^ $(AGENT_LIBS) 2>$@.log \
	    || { cat $@.log >&2; exit 1; }
	@sed '/: in function /N; /in statically linked applications/d' $@.log >&2; $(RM) $@.log

$(BUILD)/virtprof: $(call objects_of,host/commands/main.c) $(BUILD)/host.a $(BUILD)/agent.a
	$(call say,LINK) $(CC) $(ALL_LDFLAGS) -o $@ $^ $(HOST_LIBS)

$(BUILD)/agent.a: $(AGENT_OBJECTS)
$(BUILD)/host.a: $(HOST_OBJECTS)
$(BUILD)/%.a:
	$(call say,AR) $(RM) $@; $(AR) qcs $@ $^

# The assembler's search path is for files that are embedded with .incbin.
$(BUILD)/objects/%.o: %.c | $(GENERATED)
	$(call say,CC) $(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -Wa,-I$(BUILD)/generated -MMD -MP -c -o $@ $<

$(BUILD)/generated/%.pb-c.c $(BUILD)/generated/%.pb-c.h: %.proto
	$(call say,PROTO) protoc-c --c_out=$(BUILD)/generated $<

$(BUILD)/objects/common/cli/manual.o: $(wildcard common/cli/manual_*)
$(BUILD)/objects/host/remote/login.o: host/remote/login.sh

# name.c loads name.bpf.c, beside it, through its libbpf skeleton.
BPF_FLAGS = -target bpf -O2 -g -Wall $(WERROR) -I. -idirafter $(SYSROOT)/usr/include/$(TRIPLET)
$(BUILD)/generated/%.bpf.o: %.bpf.c
	$(call say,BPF) $(CLANG) $(BPF_FLAGS) -MMD -MP -c -o $@ $<
$(BUILD)/generated/%.skel.h: $(BUILD)/generated/%.bpf.o
	$(call say,SKEL) $(BPFTOOL) gen skeleton $< >$@

# The web page's one script and one style sheet, which format_html.c embeds.
$(PAGE_BUNDLES): $(BUILD)/generated/report/page.%: report/page/main.% $(wildcard report/page/*)
	$(call say,BUNDLE) esbuild --bundle --format=esm --minify --log-level=warning --outfile=$@ $<
$(call objects_of,report/export/format_html.c): $(PAGE_BUNDLES)
$(call objects_of,report/export/format_svg.c): report/page/svg_export.js

clean:
	$(RM) -r $(BUILD)

include tests/tests.mk $(wildcard tests/*/*.mk packaging/*.mk)

-include $(shell find $(BUILD)/objects $(BUILD)/generated $(BUILD)/tidy -name '*.d' 2>/dev/null)
