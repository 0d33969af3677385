/* How a run describes the machine that it is on. */
#pragma once

#include "common/array.h"
#include "probe/assessment.h"
#include "proto/virtprof.pb-c.h"

struct machine_info {
    Virtprof__Machine message;
    ARRAY(Virtprof__Label *) labels;
};

/* Each label is "KEY=VALUE". The message points into `machine`, and so follows changes to it. */
void machine_info_fill(struct machine_info *machine_info, struct assessment *machine,
                       const string_list *labels);
void machine_info_release(struct machine_info *machine_info);
