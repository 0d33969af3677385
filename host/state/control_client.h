/*
 * Asks a running collector, through the control socket in its state folder. Each call has a
 * connection of its own and blocks, so any thread may make it but the one in collector_run().
 * proto/control.proto describes the answers, whose text may be a guest's.
 *
 * A failure's code is ECONNREFUSED if no collector runs, ENOENT if that guest is not connected,
 * EPERM if it does not allow control, and EBUSY if it is already being asked too much.
 */
#pragma once

#include "host/state/state_dir.h"
#include "proto/framing.h"

/* Whether a guest may be asked. `agent` is NULL if it has none connected. */
bool control_check_agent(const Virtprof__Peer *agent, const char *guest, struct error *error);

/* The caller owns the reply, which can be declared AUTO(reply). */
Virtprof__Reply *control_status(const char *state, struct error *error);
Virtprof__Reply *control_processes(const char *state, const char *guest, struct error *error);
/* Appends the functions of its /proc/kallsyms. */
bool control_kernel_symbols(const char *state, const char *guest, struct buffer *text,
                            struct error *error);
void reply_auto(Virtprof__Reply **reply);

struct control_sink {
    /* Gets each batch, which segment_take() has passed. A failure ends the recording. */
    bool (*take)(void *context, Virtprof__Batch *batch, struct error *error);
    void *context;
    /* An eventfd, a signalfd or -1. It ends the recording whole; a second signal cuts it off. */
    int finish_fd;
};

/* `question` is QUESTION_RECORD or QUESTION_DUMP. */
bool control_record(const char *state, const char *guest, Virtprof__Question question,
                    const Virtprof__Order *order, const struct control_sink *sink,
                    struct error *error);
