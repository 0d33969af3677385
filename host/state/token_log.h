/*
 * Which tokens were issued and revoked, in STATE/keys/token log. It holds no secrets. Its lines are
 * "guest TIME NAME", "group TIME NAME" and "revoke TIME NAME", in any order; "#" starts a comment.
 */
#pragma once

#include "common/intern.h"
#include "proto/net/token.h"

#include <sys/stat.h>

/* In nanoseconds this is April 1970. A smaller time in a revocation is in another unit. */
#define TOKEN_LOG_EARLIEST_TIME 10000000000000000

struct token_log_entry {
    bool is_group;
    int64_t issued, revoked; /* the latest of each, or 0 */
};

/* Starts as all zeros. A local one can be declared AUTO(token log). */
struct token_log {
    struct intern names;
    ARRAY(struct token_log_entry) entries; /* by the number of the name */
    struct stat file;                      /* as it was when it was read */
};

/* Reads the file again if it has changed, and forgets no revocation. A failure changes nothing. */
bool token_log_refresh(struct token_log *token_log, const char *state, struct error *error);
void token_log_release(struct token_log *token_log);
#define token_log_auto token_log_release

const struct token_log_entry *token_log_find(const struct token_log *token_log, const char *name);
bool token_log_has_revoked(const struct token_log *token_log, const struct token *token);

bool token_log_write_issue(const char *state, const struct token *token, struct error *error);
bool token_log_write_revocation(const char *state, const char *name, int64_t time,
                                struct error *error);
