/* Decides who an agent is, from how it arrived and never from what it claims. */
#pragma once

#include "host/collector/collector.h"
#include "proto/net/address.h"
#include "proto/net/tls.h"

#define GUEST_NAME_LIMIT 255

/* What is known of a connection before it has said anything. */
struct arrival {
    enum transport transport;
    bool is_from_libvirt;
    uint32_t cid;                      /* over vsock */
    char source[GUEST_NAME_LIMIT + 1]; /* the guest at a serial port; else, for people, a place */
};

struct guest_identity {
    char name[GUEST_NAME_LIMIT + 1];
    const char *basis;  /* as Peer.identity has it */
    struct token token; /* all zeros unless it came over TLS */
};

struct gate;

struct gate *gate_new(const struct collector_options *options);
void gate_free(struct gate *gate);

/* Loads the keys, or makes them, the first time. The context is the gate's. */
SSL_CTX *gate_tls(struct gate *gate, struct error *error);
/* This one can be called from any thread. */
void gate_name_cid(struct gate *gate, uint32_t cid, const char *guest);

/* A failure's code is EKEYREJECTED if trying again cannot help. */
bool gate_admit(struct gate *gate, const struct arrival *arrival, const Virtprof__Hello *hello,
                struct guest_identity *identity, struct error *error);
/* Takes note of revocations, which gate_still_admits() then applies. */
void gate_refresh(struct gate *gate);
bool gate_still_admits(const struct gate *gate, const struct guest_identity *identity,
                       struct error *error);
