# make test-pgo has Go's compiler optimize by an exported profile. Debian 12's Go is too old for it.
PGO_GO ?= $(BUILD)/go

$(PGO_GO):
	$(call say,CONDA) micromamba create -q -y -p $(abspath $@) -c conda-forge go-nocgo=1.26

.PHONY: test-pgo
test-pgo: all | $(PGO_GO)
	VIRTPROF_GO=$(abspath $(PGO_GO))/bin/go $(PYTEST) tests/pgo
