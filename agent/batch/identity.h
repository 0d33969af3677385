/* How a run describes the machine that it is on. */
#pragma once

#include "common/array.h"
#include "probe/assessment.h"
#include "proto/virtprof.pb-c.h"

struct identity {
    Virtprof__Machine message;
    ARRAY(Virtprof__Label *) labels;
};

/* Each label is "KEY=VALUE". The message points into `machine`, and so follows changes to it. */
void identity_fill(struct identity *identity, struct assessment *machine,
                   const string_list *labels);
void identity_release(struct identity *identity);
