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

struct agent_auth;

struct agent_auth *agent_auth_new(const struct collector_options *options);
void agent_auth_free(struct agent_auth *auth);

/* Loads the keys, or makes them, the first time. The context is this object's. */
SSL_CTX *agent_auth_tls(struct agent_auth *auth, struct error *error);
/* This one can be called from any thread. */
void agent_auth_name_cid(struct agent_auth *auth, uint32_t cid, const char *guest);

/* A failure's code is EKEYREJECTED if trying again cannot help. */
bool agent_auth_admit(struct agent_auth *auth, const struct arrival *arrival,
                      const Virtprof__Hello *hello, struct guest_identity *identity,
                      struct error *error);
/* Takes note of revocations, which agent_auth_still_admits() then applies. */
void agent_auth_refresh(struct agent_auth *auth);
bool agent_auth_still_admits(const struct agent_auth *auth, const struct guest_identity *identity,
                             struct error *error);
