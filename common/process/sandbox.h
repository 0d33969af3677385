/*
 * Giving up every privilege, for a child that parses what others wrote. Afterwards it can compute,
 * and use the descriptors that it has or is sent. It cannot open a file or a socket, start a
 * program, or reach another process.
 */
#pragma once

#include "common/base.h"

enum sandbox_right {
    SANDBOX_PERF_EVENTS = 1 << 0, /* to steer and poll events that it holds, with a second thread */
    SANDBOX_FILE_STATUS = 1 << 1, /* fstat(), for libraries; glibc's also reaches paths */
    SANDBOX_TIMERS = 1 << 2,
};

/* The caller must be a child with one thread. Each step that the kernel refuses is left out. */
void sandbox_enter(unsigned rights);
