/* From an address to a descriptor, which never blocks and is closed on exec. -1 is a failure. */
#pragma once

#include "proto/net/address.h"

/* Waits at most `timeout` for each place that it tries, or until `cancel_fd` is readable. */
int transport_connect(const struct address *address, int64_t timeout, int cancel_fd,
                      struct error *error);

/*
 * A socket file is made for its owner alone, and replaces one that nothing listens on. Port 0
 * takes any free port, which `address` then names. A serial port's host end is a socket file.
 */
int transport_listen(struct address *address, struct error *error);

struct caller {
    uint32_t cid;   /* over vsock */
    char place[64]; /* for people; the same for all of one machine's connections */
};

/* A failure leaves its cause in errno. */
int transport_accept(int listening, struct caller *caller);
