# build/tests/replay captures a program's ring records and mapped files, and replays them.

unit-tests: $(BUILD)/tests/replay

$(BUILD)/tests/replay: $(call objects_of,$(wildcard tests/replay/*.c)) $(BUILD)/agent.a
	$(call say,LINK) $(CC) $(ALL_LDFLAGS) -o $@ $^ $(HOST_LIBS)
