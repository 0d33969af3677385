/* Where a process ran and what it is part of, in the words of the systems that take profiles. */
#pragma once

#include "report/export/flat_profile.h"
#include "report/profile/profile.h"

enum label_style {
    LABELS_PYROSCOPE,
    LABELS_OTLP,
    LABEL_STYLES
};

/* Adds the service, guest, host, unit, container and pod, and then the guest's own labels. */
void resource_labels_add(struct flat_profile *flat, struct flat_labels *labels,
                         enum label_style style, const struct profile_guest *guest,
                         const char *process_name, const char *process_labels);
