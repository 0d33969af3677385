#include "host/collector/auth.h"

#include "common/log.h"
#include "common/map.h"
#include "common/text.h"
#include "host/state/keys.h"
#include "host/state/token_log.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define OWN_NAME_LIMIT 100

struct gate {
    const struct collector_options *options;
    struct keys *keys;
    SSL_CTX *tls;
    struct ledger ledger;
    bool is_ledger_unreadable;

    pthread_mutex_t lock;
    struct map names_by_cid;
};

struct gate *gate_new(const struct collector_options *options)
{
    struct gate *gate = NEW(struct gate);

    gate->options = options;
    pthread_mutex_init(&gate->lock, NULL);
    return gate;
}

void gate_free(struct gate *gate)
{
    if (!gate)
        return;
    MAP_EACH (entry, &gate->names_by_cid)
        free(entry->value);
    map_release(&gate->names_by_cid);
    pthread_mutex_destroy(&gate->lock);
    ledger_release(&gate->ledger);
    SSL_CTX_free(gate->tls);
    keys_free(gate->keys);
    free(gate);
}

SSL_CTX *gate_tls(struct gate *gate, struct error *error)
{
    const struct collector_options *options = gate->options;

    if (gate->tls)
        return gate->tls;
    gate->keys = keys_open(options->state, error);
    if (gate->keys && ledger_refresh(&gate->ledger, options->state, error))
        gate->tls = keys_serve(gate->keys, options->certificate, options->key, error);
    return gate->tls;
}

void gate_name_cid(struct gate *gate, uint32_t cid, const char *guest)
{
    pthread_mutex_lock(&gate->lock);
    free(map_remove(&gate->names_by_cid, cid));
    if (guest)
        map_put(&gate->names_by_cid, cid, text_copy(guest));
    pthread_mutex_unlock(&gate->lock);
}

void gate_refresh(struct gate *gate)
{
    struct error error;
    bool is_unreadable = gate->tls && !ledger_refresh(&gate->ledger, gate->options->state, &error);

    if (is_unreadable && !gate->is_ledger_unreadable) {
        error_prefix(&error, "no more tokens are accepted for now");
        log_setback(&error);
    }
    gate->is_ledger_unreadable = is_unreadable;
}

/* Only the collector puts a slash in a name, so nobody can pose as a member of a group. */
static void append_own_name(struct guest_identity *identity, const char *claimed)
{
    char *at = strchr(identity->name, '\0');

    for (snprintf(at, OWN_NAME_LIMIT + 1, "%s", *claimed ? claimed : "unnamed"); *at; at++)
        if (!strchr(TOKEN_NAME_CHARACTERS, *at))
            *at = '_';
}

static bool reject(struct error *error)
{
    error->code = EKEYREJECTED;
    return error_remedy(error,
                        "make a new token with 'virtprof token NAME' where the collector runs");
}

bool gate_still_admits(const struct gate *gate, const struct guest_identity *identity,
                       struct error *error)
{
    if (!identity->token.issued || !ledger_has_revoked(&gate->ledger, &identity->token))
        return true;
    error_set(error, "the token for %s was revoked", identity->token.name);
    return reject(error);
}

static bool admit_by_token(struct gate *gate, const Virtprof__Hello *hello,
                           struct guest_identity *identity, struct error *error)
{
    struct token *token = &identity->token;

    if (!token_parse(hello->token, token, error))
        return reject(error);
    if (!keys_have_signed(gate->keys, token)) {
        error_set(error, "the token was not made with this collector's keys");
        return reject(error);
    }
    gate_refresh(gate);
    if (gate->is_ledger_unreadable)
        return error_set(error, "the collector cannot read its list of revoked tokens");

    identity->basis = token->is_group ? "group" : "token";
    snprintf(identity->name, sizeof(identity->name), "%s%s", token->name,
             token->is_group ? "/" : "");
    if (token->is_group)
        append_own_name(identity, *hello->instance_id ? hello->instance_id : hello->hostname);
    return gate_still_admits(gate, identity, error);
}

static bool admit_by_cid(struct gate *gate, uint32_t cid, struct guest_identity *identity,
                         struct error *error)
{
    pthread_mutex_lock(&gate->lock);
    snprintf(identity->name, sizeof(identity->name), "%s",
             (const char *)map_get(&gate->names_by_cid, cid) ?: "");
    pthread_mutex_unlock(&gate->lock);

    identity->basis = *identity->name ? "libvirt" : "cid";
    if (*identity->name)
        return true;
    /* Otherwise a guest that was quicker than libvirt's event would be stored under two names. */
    if (gate->options->needs_cid_names)
        return error_set(error, "libvirt has not named a running domain with CID %u", cid);
    snprintf(identity->name, sizeof(identity->name), "cid-%u", cid);
    return true;
}

bool gate_admit(struct gate *gate, const struct arrival *arrival, const Virtprof__Hello *hello,
                struct guest_identity *identity, struct error *error)
{
    *identity = (struct guest_identity){0};
    switch (arrival->transport) {
    case TRANSPORT_TLS:
        return admit_by_token(gate, hello, identity, error);
    case TRANSPORT_VSOCK:
        return admit_by_cid(gate, arrival->cid, identity, error);
    case TRANSPORT_SERIAL:
        identity->basis = arrival->is_from_libvirt ? "libvirt" : "socket";
        memcpy(identity->name, arrival->source, sizeof(identity->name));
        return true;
    case TRANSPORT_UNIX:
        identity->basis = "hostname";
        append_own_name(identity, hello->hostname);
    }
    return true;
}
