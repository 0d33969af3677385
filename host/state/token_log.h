/*
 * Which tokens were issued and revoked, in STATE/keys/ledger. It holds no secrets. Its lines are
 * "guest TIME NAME", "group TIME NAME" and "revoke TIME NAME", in any order; "#" starts a comment.
 */
#pragma once

#include "common/intern.h"
#include "proto/net/token.h"

#include <sys/stat.h>

/* In nanoseconds this is April 1970. A smaller time in a revocation is in another unit. */
#define LEDGER_EARLIEST_TIME 10000000000000000

struct ledger_entry {
    bool is_group;
    int64_t issued, revoked; /* the latest of each, or 0 */
};

/* Starts as all zeros. A local one can be declared AUTO(ledger). */
struct ledger {
    struct intern names;
    ARRAY(struct ledger_entry) entries; /* by the number of the name */
    struct stat file;                   /* as it was when it was read */
};

/* Reads the file again if it has changed, and forgets no revocation. A failure changes nothing. */
bool ledger_refresh(struct ledger *ledger, const char *state, struct error *error);
void ledger_release(struct ledger *ledger);
#define ledger_auto ledger_release

const struct ledger_entry *ledger_find(const struct ledger *ledger, const char *name);
bool ledger_has_revoked(const struct ledger *ledger, const struct token *token);

bool ledger_write_issue(const char *state, const struct token *token, struct error *error);
bool ledger_write_revocation(const char *state, const char *name, int64_t time,
                             struct error *error);
