# make install, under DESTDIR and PREFIX. It writes nothing in /etc, and starts nothing.

.PHONY: install install-agent install-host install-services uninstall
install: install-agent install-host install-services

ROOT = $(DESTDIR)$(PREFIX)
PUT := install -D -m 644

# A program, with the manual page and the completion that it prints itself.
define install_program
install -D -t $(ROOT)/bin $(BUILD)/$(1)
$(BUILD)/$(1) help --manual | $(PUT) /dev/stdin $(ROOT)/share/man/man1/$(1).1
$(BUILD)/$(1) help --completion | $(PUT) /dev/stdin $(ROOT)/share/bash-completion/completions/$(1)
endef

install-agent: all
	$(call install_program,virtprof-agent)

# --ssh gets the other architecture's agent too, if `make agent` has built it.
OTHER_ARCH := $(filter-out $(NATIVE_ARCH),x86_64 arm64)
install-host: all
	$(call install_program,virtprof)
	install -D -t $(ROOT)/libexec/virtprof/$(NATIVE_ARCH) $(BUILD)/virtprof-agent
	if [ -e $(BUILD)/$(OTHER_ARCH)/virtprof-agent ]; then \
	    install -D -t $(ROOT)/libexec/virtprof/$(OTHER_ARCH) $(BUILD)/$(OTHER_ARCH)/virtprof-agent; fi
	for file in docs/README.md docs/*/*; do \
	    $(PUT) $$file $(ROOT)/share/doc/virtprof/$${file#docs/} || exit; done

install-services:
	for unit in packaging/systemd/*.service; do \
	    sed 's|/usr/bin/virtprof|$(PREFIX)/bin/virtprof|' $$unit | \
	    $(PUT) /dev/stdin $(ROOT)/lib/systemd/system/$${unit##*/} || exit; done
	$(PUT) -t $(ROOT)/share/doc/virtprof packaging/systemd/*.default
	$(PUT) packaging/systemd/virtprof.sysusers $(ROOT)/lib/sysusers.d/virtprof.conf
	$(PUT) packaging/systemd/virtprof-agent.sysusers $(ROOT)/lib/sysusers.d/virtprof-agent.conf
	$(PUT) packaging/systemd/virtprof-agent.udev $(ROOT)/lib/udev/rules.d/60-virtprof-agent.rules

uninstall:
	$(RM) $(foreach program,virtprof virtprof-agent,$(addprefix $(ROOT)/,bin/$(program) \
	    share/man/man1/$(program).1 share/bash-completion/completions/$(program) \
	    lib/sysusers.d/$(program).conf))
	$(RM) $(addprefix $(ROOT)/lib/systemd/system/,$(notdir $(wildcard packaging/systemd/*.service)))
	$(RM) $(ROOT)/lib/udev/rules.d/60-virtprof-agent.rules
	$(RM) -r $(ROOT)/libexec/virtprof $(ROOT)/share/doc/virtprof
