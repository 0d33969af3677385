# build/tests/intruder is the agent, with code of an attacker's inside each part that parses.

unit-tests: $(BUILD)/tests/intruder

INTRUDED := binary_name dwarf_reader_name demangler_run
$(BUILD)/tests/intruder: $(call objects_of,tests/intruder/intruder.c agent/commands/main.c) $(BUILD)/agent.a
	$(call say,LINK) $(CC) $(ALL_LDFLAGS) $(INTRUDED:%=-Wl,--wrap=%) -o $@ $^ $(HOST_LIBS)
