#include "host/collector/ledger.h"

#include "common/file.h"
#include "common/parse.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define PATH_FORMAT "%s/keys/ledger"
#define SIZE_LIMIT (64 * MIB)

static bool parse_line(struct ledger *ledger, char *line, struct error *error)
{
    const char *verb = strsep(&line, " "), *time_text = strsep(&line, " "), *name = line;
    bool is_revocation = text_equal(verb, "revoke"), is_group = text_equal(verb, "group");
    uint64_t time;

    if (!name || !*name || !(is_revocation || is_group || text_equal(verb, "guest")))
        return error_set(error, "it is not of the form 'guest|group|revoke TIME NAME'");
    if (!parse_number(time_text, 1, INT64_MAX / 2, &time, error))
        return false;

    uint32_t number = intern_add_text(&ledger->names, name);

    if (number == ledger->entries.count)
        ARRAY_PUSH(&ledger->entries, (struct ledger_entry){0});

    struct ledger_entry *entry = &ledger->entries.items[number];

    if (is_revocation)
        entry->revoked = MAX(entry->revoked, (int64_t)time);
    else if ((int64_t)time > entry->issued)
        *entry = (struct ledger_entry){is_group, (int64_t)time, entry->revoked};
    return true;
}

/* Adds the lines in `text`, which it changes. */
static bool parse_lines(struct ledger *ledger, char *text, struct error *error)
{
    for (size_t number = 1; text; number++) {
        char *line = text_trim(strsep(&text, "\n"));

        if (*line && !parse_line(ledger, line, error)) {
            error->is_usage = false;
            return error_prefix(error, "line %zu", number);
        }
    }
    return true;
}

static bool is_unchanged(const struct stat *one, const struct stat *other)
{
    return one->st_ino == other->st_ino && one->st_size == other->st_size &&
           one->st_ctim.tv_sec == other->st_ctim.tv_sec &&
           one->st_ctim.tv_nsec == other->st_ctim.tv_nsec;
}

bool ledger_refresh(struct ledger *ledger, const char *state, struct error *error)
{
    AUTO_FREE char *path = text_format(PATH_FORMAT, state);
    struct ledger fresh = {0};

    if (stat(path, &fresh.file) != 0)
        return errno == ENOENT || error_system(error, errno, "cannot read %s", path);
    if (is_unchanged(&fresh.file, &ledger->file))
        return true;

    AUTO_FREE char *text = file_read_text(SIZE_LIMIT, "%s", path);

    if (!text)
        return error_system(error, errno, "cannot read %s", path);
    if (!parse_lines(&fresh, text, error)) {
        ledger_release(&fresh);
        error_prefix(error, "cannot read %s", path);
        return error_remedy(error, "mend or remove that line");
    }
    ledger_release(ledger);
    *ledger = fresh;
    return true;
}

void ledger_release(struct ledger *ledger)
{
    intern_release(&ledger->names);
    ARRAY_RELEASE(&ledger->entries);
}

const struct ledger_entry *ledger_find(const struct ledger *ledger, const char *name)
{
    uint32_t number = intern_find(&ledger->names, name, strlen(name));

    return number == INTERN_NONE ? NULL : &ledger->entries.items[number];
}

bool ledger_has_revoked(const struct ledger *ledger, const struct token *token)
{
    const struct ledger_entry *entry = ledger_find(ledger, token->name);

    return entry && token->issued <= entry->revoked;
}

static bool write_line(const char *state, const char *verb, int64_t time, const char *name,
                       struct error *error)
{
    AUTO_FREE char *path = text_format(PATH_FORMAT, state);
    AUTO_FREE char *line = text_format("%s %" PRId64 " %s\n", verb, time, name);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);

    if (fd < 0 || !file_write_all(fd, line, strlen(line)) || fsync(fd) != 0)
        return error_system(error, errno, "cannot write %s", path);
    return true;
}

bool ledger_write_issue(const char *state, const struct token *token, struct error *error)
{
    return write_line(state, token->is_group ? "group" : "guest", token->issued, token->name,
                      error);
}

bool ledger_write_revocation(const char *state, const char *name, int64_t time, struct error *error)
{
    return write_line(state, "revoke", time, name, error);
}
