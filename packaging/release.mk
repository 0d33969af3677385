# make deb and make dist, into build/deb and build/dist. Both need a Debian or Ubuntu machine.

.PHONY: deb dist
deb dist: all agent-x86_64 agent-arm64
	@MAKE='$(MAKE)' CC='$(CC)' packaging/release.sh $@ $(BUILD) $(filter -l%,$(AGENT_LIBS))
