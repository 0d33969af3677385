#include "agent/target/process_role.h"

#include <fnmatch.h>

/* A cluster's name may come first. A client's backend has no role, as most end unseen. */
#define POSTGRES(role)                              \
    {                                               \
        "postgres: ?(*([! ]): )" role "?( *)", role \
    }

static const struct {
    const char *pattern, *role;
} titles[] = {
    POSTGRES("walsender"),
    {"postgres: *@(\\[local]|[(]+([0-9])[)])*", NULL}, /* whatever its user is called */
    POSTGRES("archiver"),
    POSTGRES("autovacuum launcher"),
    POSTGRES("autovacuum worker"),
    POSTGRES("background writer"),
    POSTGRES("checkpointer"),
    POSTGRES("io worker"),
    POSTGRES("logger"),
    POSTGRES("logical replication apply worker"),
    POSTGRES("logical replication launcher"),
    POSTGRES("logical replication worker"),
    POSTGRES("parallel worker"),
    POSTGRES("slotsync worker"),
    POSTGRES("startup"),
    POSTGRES("stats collector"),
    POSTGRES("walreceiver"),
    POSTGRES("walsummarizer"),
    POSTGRES("walwriter"),
    {"@(nginx|php-fpm|gunicorn): master *", "master"},
    {"@(nginx|gunicorn): worker *", "worker"},
    {"nginx: cache manager *", "cache manager"},
    {"nginx: cache loader *", "cache loader"},
    {"php-fpm: pool *", "worker"},
    {"@(unicorn|unicorn_rails) master*", "master"},
    {"@(unicorn|unicorn_rails) worker*", "worker"},
    {"puma: cluster worker *", "worker"},
    {"@(redis|valkey)-rdb-bgsave*", "snapshot"},
    {"@(redis|valkey)-aof-rewrite*", "log rewrite"},
};

bool role_is_possible(const char *name)
{
    return fnmatch("@(postgres|postmaster|nginx|php-fpm|gunicorn|ruby|bundle|unicorn|puma|redis|"
                   "valkey)*",
                   name, FNM_EXTMATCH) == 0;
}

const char *role_in_title(const char *title)
{
    TABLE_EACH (known, titles)
        if (fnmatch(known->pattern, title, FNM_EXTMATCH) == 0)
            return known->role;
    return NULL;
}
