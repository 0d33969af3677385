/* What tells a report's rows apart: the value of --by. */
#pragma once

#include "common/error.h"

#define KEY_LABEL_LIMIT 6

/* CODE_FIELDS come from a sample's frames, and the rest from its thread. */
enum field {
    FIELD_GUEST = 1 << 0,
    FIELD_NAME = 1 << 1, /* of a process, whatever its PID */
    FIELD_PROCESS = 1 << 2,
    FIELD_THREAD = 1 << 3,
    FIELD_LABELS = 1 << 4, /* the key has some */
    FIELD_WAIT = 1 << 5,   /* and some of those are from wait_labels.h */
    FIELD_RUN = 1 << 6,
    FIELD_FUNCTION = 1 << 7,
    FIELD_MODULE = 1 << 8,
    FIELD_LINE = 1 << 9,
    CODE_FIELDS = FIELD_FUNCTION | FIELD_MODULE | FIELD_LINE,
};

enum label_source {
    FROM_GUEST, /* its label, or else the sample's attribute */
    FROM_HOST,
    FROM_PROCESS,
    FROM_SERVICE,
    FROM_WAIT,
    FROM_EXIT,
};

struct key_label {
    enum label_source source;
    char name[128];
};

struct key {
    unsigned fields;
    struct key_label labels[KEY_LABEL_LIMIT];
    size_t label_count;
    bool is_default;
};

/* Words with commas between them. NULL is the default: each process's functions. */
bool key_parse(const char *text, struct key *key, struct error *error);
/* Processes as their operator knows them: by name, role and service. */
struct key key_of_programs(void);
/* Each domain's exits by reason and by function. */
struct key key_of_exits(void);

bool key_has_source(const struct key *key, enum label_source source);

/* Whether its rows allow a store to sum each stack over all threads. */
static inline bool key_allows_pooling(const struct key *key)
{
    return !(key->fields & FIELD_WAIT) &&
           (!(key->fields & CODE_FIELDS) || !(key->fields & ~CODE_FIELDS));
}
