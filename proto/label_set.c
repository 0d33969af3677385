#include "proto/label_set.h"

#include "common/text.h"

#include <string.h>

#define SHORTEST_ID 4 /* fewer digits could well be a name, such as "db" */

void label_set_add(struct buffer *set, const char *key, const char *value)
{
    size_t start = set->size;

    buffer_printf(set, "%s=%s", key, value);
    for (size_t i = start; i < set->size; i++)
        if (set->bytes[i] == '\n')
            set->bytes[i] = ' ';
    buffer_append(set, "\n", 1);
}

char *label_set_find(const char *set, const char *key)
{
    size_t key_size = strlen(key);

    for (const char *line = set; *line; line += strspn(line, "\n")) {
        size_t size = strcspn(line, "\n");

        if (size > key_size && line[key_size] == '=' && memcmp(line, key, key_size) == 0)
            return duplicate(line + key_size + 1, size - key_size - 1);
        line += size;
    }
    return NULL;
}

char *label_frame(const char *path, const char *name)
{
    char *frame = text_format("%s`%s", text_basename(path), name);

    for (char *at = frame; (at = strchr(at, ';'));)
        *at = ':';
    return frame;
}

bool label_matches_container(const char *pattern, const char *name, const char *id)
{
    return text_matches(pattern + (*pattern == '/'), name) ||
           (strlen(pattern) >= SHORTEST_ID && text_starts_with(id, pattern));
}

bool label_matches_pod(const char *pattern, const char *pod)
{
    return text_matches(pattern, strchr(pattern, '/') ? pod : text_basename(pod));
}

/* A scope is a login or a terminal, in which anything may run. The kernel numbers its threads. */
char *label_service(const char *set, const char *name)
{
    static const char *const keys[] = {LABEL_DOMAIN, LABEL_POD, LABEL_CONTAINER, LABEL_UNIT};

    TABLE_EACH (key, keys) {
        AUTO_FREE char *value = label_set_find(set, *key);

        if (value && !text_ends_with(value, ".scope"))
            return TAKE(value);
    }
    return duplicate(name, strcspn(name, "/") ?: strlen(name));
}
