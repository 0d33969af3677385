/*
 * What --ssh says to the agent on the far side. One stream each way must carry a command's
 * arguments, input, outputs, result and signals, so it is cut into packets: a byte for the kind,
 * four for the size, and that many more. Both ends are of one build, so there are no versions.
 */
#pragma once

#include "common/buffer.h"
#include "common/cursor.h"

#define RELAY_COMMAND "relay"
/* Before the packets come lines of text. Those that start so are ours; the rest, the login's. */
#define RELAY_MARK "virtprof-ssh "
#define RELAY_READY "ready" /* the last of them */

#define RELAY_CHUNK (32 * KIB)
#define RELAY_PACKET_LIMIT (4 * MIB) /* the longest argument, with 64 KiB pages, is half that */

enum relay_kind {
    /* To the agent. */
    RELAY_ARGUMENT,
    RELAY_FILE_OPTION,    /* an argument, to which the agent adds a path; sent back as written */
    RELAY_FOLDER_OPTION,  /* likewise, but a folder, whose files are sent back at the end */
    RELAY_PTRACE_COMMAND, /* the user's own, for the agent to suggest */
    RELAY_START,
    RELAY_INPUT,  /* one for each RELAY_WANTS_INPUT, so none delays a signal; empty at the end */
    RELAY_SIGNAL, /* one byte */

    /* From the agent. */
    RELAY_WANTS_INPUT,
    RELAY_OUTPUT,
    RELAY_ERRORS,
    RELAY_RESULT, /* more of the file */
    RELAY_FILE,   /* one of the folder's: its name, a NUL and its contents */
    RELAY_EXIT,   /* one byte */

    /* From relay_read(). */
    RELAY_INCOMPLETE,
    RELAY_MALFORMED,
};

struct relay_packet {
    enum relay_kind kind;
    const uint8_t *bytes;
    size_t size;
};

void relay_write(struct buffer *out, enum relay_kind kind, const void *bytes, size_t size);
/* Moves the cursor only past a whole packet. */
struct relay_packet relay_read(struct cursor *cursor);
