/* The user's own ssh, with sh at its far end, as a stream of bytes that never blocks. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

#include <signal.h>

struct ssh {
    const char *destination;
    struct buffer incoming, outgoing; /* the caller takes from the one and adds to the other */
    int signal;                       /* the last that ssh_wait() reported */
    bool has_heard;

    pid_t pid;
    int fd, signals;
    sigset_t earlier_mask;
};

/* Until it is freed, SIGINT, SIGTERM and SIGHUP go to ssh_wait(), and do not end ssh. */
struct ssh *ssh_new(const char *destination, struct error *error);
void ssh_free(struct ssh *ssh);
DEFINE_AUTO(ssh)

enum ssh_events {
    SSH_MOVED, /* bytes, either way */
    SSH_OTHER_IS_READABLE,
    SSH_SIGNALLED,
    SSH_CLOSED,
};

/* `other` is a descriptor to watch as well, or -1. */
enum ssh_events ssh_wait(struct ssh *ssh, int other);
/* Ends the conversation, lets ssh take its leave, and returns its exit status. */
int ssh_close(struct ssh *ssh);
