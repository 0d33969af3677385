/* How a run describes the machine that it is on. */
#pragma once

#include "common/array.h"
#include "probe/assessment.h"
#include "proto/virtprof.pb-c.h"

struct self_portrait {
    Virtprof__Machine message;
    ARRAY(Virtprof__Label *) labels;
};

/* Each label is "KEY=VALUE". The message points into `machine`, and so follows changes to it. */
void self_portrait_fill(struct self_portrait *portrait, struct assessment *machine,
                        const string_list *labels);
void self_portrait_release(struct self_portrait *portrait);
