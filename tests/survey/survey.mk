# make survey profiles real programs, and judges their stacks; SURVEY='xz nginx' takes some.

SURVEY_PACKAGES := $(BUILD)/survey

$(SURVEY_PACKAGES):
	$(call say,CONDA) micromamba create -q -y -p $(abspath $@) -c conda-forge go-nocgo ruff

.PHONY: survey
survey: all | $(SURVEY_PACKAGES)
	@PYTHONPATH=$(CURDIR)/tests VIRTPROF_BUILD=$(abspath $(BUILD)) $(PYTHON) -m survey $(SURVEY)
