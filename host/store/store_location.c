#include "host/store/store_location.h"

#include <string.h>
#include <unistd.h>

bool store_location_check(const char *location, struct error *error)
{
    bool has_colon_before_slash = location[strcspn(location, ":/")] == ':';

    if (!has_colon_before_slash || strstr(location, "://") || access(location, F_OK) == 0)
        return true;
    /* It is not quoted, as it may hold a password. */
    error_usage(error, "the store's name has a colon, as an address does, but no clickhouse://");
    return error_remedy(error, "write clickhouse://HOST:PORT/DATABASE, or put ./ before a folder");
}
