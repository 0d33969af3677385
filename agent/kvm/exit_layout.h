/* Where KVM's tracepoints keep their fields, which differs by kernel and architecture. */
#pragma once

#include "agent/kvm/exit_abi.h"
#include "common/error.h"

/* Sets those that the text of an event's `format` file describes. */
void exit_layout_add(struct exit_layout *layout, const char *event, const char *format);
bool exit_layout_read(struct exit_layout *layout, struct error *error);
