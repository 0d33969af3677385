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

struct agent_auth {
    const struct collector_options *options;
    struct keys *keys;
    SSL_CTX *tls;
    struct token_log token_log;
    bool is_token_log_unreadable;

    pthread_mutex_t lock;
    struct map names_by_cid;
};

struct agent_auth *agent_auth_new(const struct collector_options *options)
{
    struct agent_auth *auth = NEW(struct agent_auth);

    auth->options = options;
    pthread_mutex_init(&auth->lock, NULL);
    return auth;
}

void agent_auth_free(struct agent_auth *auth)
{
    if (!auth)
        return;
    MAP_EACH (entry, &auth->names_by_cid)
        free(entry->value);
    map_release(&auth->names_by_cid);
    pthread_mutex_destroy(&auth->lock);
    token_log_release(&auth->token_log);
    SSL_CTX_free(auth->tls);
    keys_free(auth->keys);
    free(auth);
}

SSL_CTX *agent_auth_tls(struct agent_auth *auth, struct error *error)
{
    const struct collector_options *options = auth->options;

    if (auth->tls)
        return auth->tls;
    auth->keys = keys_open(options->state, error);
    if (auth->keys && token_log_refresh(&auth->token_log, options->state, error))
        auth->tls = keys_serve(auth->keys, options->certificate, options->key, error);
    return auth->tls;
}

void agent_auth_name_cid(struct agent_auth *auth, uint32_t cid, const char *guest)
{
    pthread_mutex_lock(&auth->lock);
    free(map_remove(&auth->names_by_cid, cid));
    if (guest)
        map_put(&auth->names_by_cid, cid, text_copy(guest));
    pthread_mutex_unlock(&auth->lock);
}

void agent_auth_refresh(struct agent_auth *auth)
{
    struct error error;
    bool is_unreadable =
        auth->tls && !token_log_refresh(&auth->token_log, auth->options->state, &error);

    if (is_unreadable && !auth->is_token_log_unreadable) {
        error_prefix(&error, "no more tokens are accepted for now");
        log_retry(&error);
    }
    auth->is_token_log_unreadable = is_unreadable;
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

bool agent_auth_still_admits(const struct agent_auth *auth, const struct guest_identity *identity,
                             struct error *error)
{
    if (!identity->token.issued || !token_log_has_revoked(&auth->token_log, &identity->token))
        return true;
    error_set(error, "the token for %s was revoked", identity->token.name);
    return reject(error);
}

static bool admit_by_token(struct agent_auth *auth, const Virtprof__Hello *hello,
                           struct guest_identity *identity, struct error *error)
{
    struct token *token = &identity->token;

    if (!token_parse(hello->token, token, error))
        return reject(error);
    if (!keys_have_signed(auth->keys, token)) {
        error_set(error, "the token was not made with this collector's keys");
        return reject(error);
    }
    agent_auth_refresh(auth);
    if (auth->is_token_log_unreadable)
        return error_set(error, "the collector cannot read its list of revoked tokens");

    identity->basis = token->is_group ? "group" : "token";
    snprintf(identity->name, sizeof(identity->name), "%s%s", token->name,
             token->is_group ? "/" : "");
    if (token->is_group)
        append_own_name(identity, *hello->instance_id ? hello->instance_id : hello->hostname);
    return agent_auth_still_admits(auth, identity, error);
}

static bool admit_by_cid(struct agent_auth *auth, uint32_t cid, struct guest_identity *identity,
                         struct error *error)
{
    pthread_mutex_lock(&auth->lock);
    snprintf(identity->name, sizeof(identity->name), "%s",
             (const char *)map_get(&auth->names_by_cid, cid) ?: "");
    pthread_mutex_unlock(&auth->lock);

    identity->basis = *identity->name ? "libvirt" : "cid";
    if (*identity->name)
        return true;
    /* Otherwise a guest that was quicker than libvirt's event would be stored under two names. */
    if (auth->options->needs_cid_names)
        return error_set(error, "libvirt has not named a running domain with CID %u", cid);
    snprintf(identity->name, sizeof(identity->name), "cid-%u", cid);
    return true;
}

bool agent_auth_admit(struct agent_auth *auth, const struct arrival *arrival,
                      const Virtprof__Hello *hello, struct guest_identity *identity,
                      struct error *error)
{
    *identity = (struct guest_identity){0};
    switch (arrival->transport) {
    case TRANSPORT_TLS:
        return admit_by_token(auth, hello, identity, error);
    case TRANSPORT_VSOCK:
        return admit_by_cid(auth, arrival->cid, identity, error);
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
