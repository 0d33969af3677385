/* What kind of code a frame is in. A new kind is a value of FrameKind, and a row here. */
#pragma once

#include "common/base.h"
#include "proto/virtprof.pb-c.h"

struct frame_kind {
    const char *name;          /* in reports */
    const char *folded_suffix; /* as flamegraph.pl knows it */
    bool is_kernel;
    const char *module; /* of a frame that has no file of any kind */
};

/* A kind that is not given, or that this version does not know, follows from the module's. */
const struct frame_kind *frame_kind_of(uint32_t kind, Virtprof__ModuleKind module_kind);
