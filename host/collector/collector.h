/*
 * Takes streams from many agents into a store. One thread owns the sockets and another commits.
 * To look into a running collector, from this process or another, see control_client.h.
 */
#pragma once

#include "host/push/pusher.h"
#include "host/store/store.h"

/* What these point to must outlive the collector. */
struct collector_options {
    const char *store, *state;
    const char *host; /* this machine, as the store knows it */
    string_list listen;
    const char *certificate, *key; /* the operator's, or NULL */
    int64_t retain;                /* 0 keeps all */
    int64_t thin_after;            /* 0 thins nothing */
    uint64_t size_cap;             /* 0 for none */
    uint64_t min_free;             /* for store_set_min_free() */
    bool needs_cid_names;          /* a vsock peer waits until collector_name_cid() has named it */
    struct push_options push;
};

struct collector;

/* Opens the store and listens. Threads started after this do not get the signals that stop it. */
struct collector *collector_new(const struct collector_options *options, struct error *error);
/* No other thread may still use it. */
void collector_free(struct collector *collector);
DEFINE_AUTO(collector)

/* Serves until SIGINT, SIGTERM or SIGHUP. Fails if the store is removed or replaced. */
bool collector_run(struct collector *collector, struct error *error);

/* The rest can be called from any thread, also before and after the run, and never wait. */

/*
 * Takes over a descriptor that carries a serial port's bytes, from a guest whose name the caller
 * vouches for. Bytes may be lost, and agents may come and go. The collector keeps it until the
 * other end closes.
 */
void collector_adopt(struct collector *collector, int fd, const char *guest);

/* Says which guest has a vsock CID; with NULL, that none has. */
void collector_name_cid(struct collector *collector, uint32_t cid, const char *guest);

/* Takes over a row, to be stored with the next commit. False if the queue had no room for it. */
bool collector_append(struct collector *collector, struct row *row);
