#include "report/analysis/key.h"

#include "common/buffer.h"
#include "common/text.h"
#include "proto/label_set.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define LABEL_PREFIX "label:"

static const struct key_word {
    const char *name;
    unsigned fields;
    enum label_source source; /* with FIELD_LABELS */
} words[] = {
    {"function", .fields = FIELD_FUNCTION | FIELD_MODULE},
    {"line", .fields = FIELD_FUNCTION | FIELD_MODULE | FIELD_LINE},
    {"module", .fields = FIELD_MODULE},
    {"process", .fields = FIELD_GUEST | FIELD_PROCESS},
    {"thread", .fields = FIELD_GUEST | FIELD_PROCESS | FIELD_THREAD},
    {"name", .fields = FIELD_NAME},
    {"service", FIELD_LABELS, FROM_SERVICE},
    {LABEL_UNIT, FIELD_LABELS, FROM_PROCESS},
    {LABEL_CONTAINER, FIELD_LABELS, FROM_PROCESS},
    {LABEL_POD, FIELD_LABELS, FROM_PROCESS},
    {LABEL_USER, FIELD_LABELS, FROM_PROCESS},
    {LABEL_CGROUP, FIELD_LABELS, FROM_PROCESS},
    {LABEL_ROLE, FIELD_LABELS, FROM_PROCESS},
    {LABEL_DOMAIN, FIELD_LABELS, FROM_PROCESS},
    {LABEL_VCPU, FIELD_LABELS, FROM_PROCESS},
    {"guest", .fields = FIELD_GUEST},
    {"host", FIELD_LABELS, FROM_HOST},
    {"lock", FIELD_LABELS | FIELD_WAIT, FROM_WAIT},
    {"waiter", FIELD_LABELS | FIELD_WAIT, FROM_WAIT},
    {"waker", FIELD_LABELS | FIELD_WAIT, FROM_WAIT},
    {ATTRIBUTE_REASON, FIELD_LABELS, FROM_EXIT},
    {ATTRIBUTE_OPERAND, FIELD_LABELS, FROM_EXIT},
    {ATTRIBUTE_GUEST_PROCESS, FIELD_LABELS, FROM_EXIT},
    {ATTRIBUTE_GUEST_SERVICE, FIELD_LABELS, FROM_EXIT},
};

static bool add(struct key *key, struct key_word word, struct error *error)
{
    struct key_label label = {.source = word.source};

    key->fields |= word.fields;
    if (!(word.fields & FIELD_LABELS))
        return true;
    if (snprintf(label.name, sizeof(label.name), "%s", word.name) >= (int)sizeof(label.name))
        return error_usage(error, "a label's key has at most %zu bytes", sizeof(label.name) - 1);
    for (size_t i = 0; i < key->label_count; i++)
        if (key->labels[i].source == label.source && text_equal(key->labels[i].name, label.name))
            return true;
    if (key->label_count == KEY_LABEL_LIMIT)
        return error_usage(error, "--by takes at most %d labels at once", KEY_LABEL_LIMIT);
    key->labels[key->label_count++] = label;
    return true;
}

static bool add_typed(struct key *key, const char *text, struct error *error)
{
    AUTO(buffer) struct buffer known = {0};

    if (text_starts_with(text, LABEL_PREFIX) && text[strlen(LABEL_PREFIX)])
        return add(key, (struct key_word){text + strlen(LABEL_PREFIX), FIELD_LABELS, FROM_GUEST},
                   error);
    TABLE_EACH (word, words) {
        if (strcasecmp(word->name, text) == 0)
            return add(key, *word, error);
        buffer_printf(&known, "%s, ", word->name);
    }
    error_usage(error, "unknown key '%s'", text);
    return error_remedy(error, "--by takes one of: %s" LABEL_PREFIX "KEY; or several, with commas",
                        buffer_text(&known));
}

bool key_parse(const char *text, struct key *key, struct error *error)
{
    AUTO_FREE char *copy = text_copy(text ?: "process,function");

    *key = (struct key){.is_default = !text};
    for (char *rest = copy, *word; (word = strsep(&rest, ","));)
        if (*(word = text_trim(word)) && !add_typed(key, word, error))
            return false;
    return key->fields || add_typed(key, text ?: "", error);
}

struct key key_of_programs(void)
{
    return (struct key){FIELD_NAME | FIELD_LABELS,
                        {{FROM_PROCESS, LABEL_ROLE}, {FROM_SERVICE, "service"}},
                        .label_count = 2,
                        .is_default = true};
}

struct key key_of_exits(void)
{
    return (struct key){FIELD_LABELS | FIELD_FUNCTION | FIELD_MODULE,
                        {{FROM_PROCESS, LABEL_DOMAIN},
                         {FROM_EXIT, ATTRIBUTE_REASON},
                         {FROM_EXIT, ATTRIBUTE_OPERAND},
                         {FROM_EXIT, ATTRIBUTE_GUEST_SERVICE}},
                        .label_count = 4,
                        .is_default = true};
}

bool key_has_source(const struct key *key, enum label_source source)
{
    for (size_t i = 0; i < key->label_count; i++)
        if (key->labels[i].source == source)
            return true;
    return false;
}
