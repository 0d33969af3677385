#include "common/environment.h"

#include "common/memory.h"
#include "common/text.h"
#include "common/text_file.h"

#include <strings.h>

/* Not the password, in which any character may be meant. */
static const char *const variables[] = {
    "VIRTPROF_CLICKHOUSE_CA_FILE",
    "VIRTPROF_CLICKHOUSE_CLEARTEXT",
    "VIRTPROF_CLICKHOUSE_PASSWORD_FILE",
    "VIRTPROF_CLICKHOUSE_USER",
    "VIRTPROF_DEBUG",
    "VIRTPROF_STORE",
};

char *home_expand(const char *path)
{
    const char *home = getenv("HOME");

    return home && text_starts_with(path, "~/") ? text_format("%s%s", home, path + 1)
                                                : text_copy(path);
}

static bool means_off(const char *value)
{
    static const char *const words[] = {"0", "no", "off", "false"};

    TABLE_EACH (word, words)
        if (strcasecmp(value, *word) == 0)
            return true;
    return false;
}

void environment_normalize(void)
{
    TABLE_EACH (name, variables) {
        AUTO_FREE char *typed = text_copy(getenv(*name) ?: "");
        AUTO_FREE char *value = home_expand(text_unquote(typed));

        if (!*value || (text_equal(*name, "VIRTPROF_DEBUG") && means_off(value)))
            unsetenv(*name);
        else
            setenv(*name, value, true);
    }
}
