/* An installed program whose output is read, such as perf or objdump. */
#pragma once

#include "common/error.h"
#include "common/memory.h"

struct tool;

/* It is sought in $PATH; the code is ENOENT if it is not there. It runs in the C locale. */
struct tool *tool_start(const char *const *command, int input_fd, struct error *error);
/* Kills it if it still runs. */
void tool_free(struct tool *tool);
DEFINE_AUTO(tool)

/* As read(), from its standard output. It fails if the tool is silent for ten minutes. */
ssize_t tool_read(struct tool *tool, void *bytes, size_t size, struct error *error);
/* Once its output has ended. If it failed, the error has its own words. */
bool tool_finish(struct tool *tool, struct error *error);
