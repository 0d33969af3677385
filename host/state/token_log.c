#include "host/state/token_log.h"

#include "common/file.h"
#include "common/parse.h"
#include "common/text.h"
#include "common/text_file.h"
#include "common/wait.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define PATH_FORMAT "%s/keys/ledger"
#define SIZE_LIMIT (64 * MIB)
#define BLANKS " \t\v\f"

static struct token_log_entry *entry_for(struct token_log *log, const char *name)
{
    uint32_t number = intern_add_text(&log->names, name);

    if (number == log->entries.count)
        ARRAY_PUSH(&log->entries, (struct token_log_entry){0});
    return &log->entries.items[number];
}

/* A line that is not understood in full may be meant to revoke, so none is skipped. */
static bool parse_line(struct token_log *log, char *line, struct error *error)
{
    const char *verb = strtok_r(line, BLANKS, &line), *time_text = strtok_r(NULL, BLANKS, &line);
    const char *name = strtok_r(NULL, BLANKS, &line), *excess = strtok_r(NULL, BLANKS, &line);
    bool is_revocation = text_equal(verb, "revoke"), is_group = text_equal(verb, "group");
    uint64_t time;

    if (!name || excess || !(is_revocation || is_group || text_equal(verb, "guest")))
        return error_set(error, "it is not of the form 'guest|group|revoke TIME NAME'");
    if (name[strspn(name, TOKEN_NAME_CHARACTERS)])
        return error_set(error, "'%s' cannot be the name of a token", name);
    if (!parse_number(time_text, 1, INT64_MAX / 2, &time, error))
        return false;
    if (is_revocation && time < TOKEN_LOG_EARLIEST_TIME)
        return error_set(error, "'%s' is not in nanoseconds, as from 'date +%%s%%N'", time_text);

    struct token_log_entry *entry = entry_for(log, name);

    if (is_revocation)
        entry->revoked = MAX(entry->revoked, (int64_t)time);
    else if ((int64_t)time > entry->issued)
        *entry = (struct token_log_entry){is_group, (int64_t)time, entry->revoked};
    return true;
}

/* Adds the lines in `text`, which it changes. */
static bool parse_lines(struct token_log *log, char *text, struct error *error)
{
    for (size_t number = 1; text; number++) {
        char *whole = strsep(&text, "\n"), *line = text_trim(strsep(&whole, "#"));

        if (*line && !parse_line(log, line, error)) {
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

bool token_log_refresh(struct token_log *log, const char *state, struct error *error)
{
    AUTO_FREE char *path = text_format(PATH_FORMAT, state);
    struct token_log fresh = {0};

    if (stat(path, &fresh.file) != 0)
        return errno == ENOENT || error_system(error, errno, "cannot read %s", path);
    if (is_unchanged(&fresh.file, &log->file))
        return true;

    AUTO_FREE char *text = text_file_read(path, SIZE_LIMIT, error);

    if (!text)
        return false;
    if (!parse_lines(&fresh, text, error)) {
        token_log_release(&fresh);
        error_prefix(error, "cannot read %s", path);
        return error_remedy(error, "mend that line; if it is two run together, part them");
    }
    /* An editor or a copy leaves the file empty for a moment. */
    for (uint32_t i = 0; i < log->names.count; i++) {
        int64_t revoked = log->entries.items[i].revoked;
        struct token_log_entry *entry = entry_for(&fresh, intern_key(&log->names, i));

        entry->revoked = MAX(entry->revoked, revoked);
    }
    token_log_release(log);
    *log = fresh;
    return true;
}

void token_log_release(struct token_log *log)
{
    intern_release(&log->names);
    ARRAY_RELEASE(&log->entries);
}

const struct token_log_entry *token_log_find(const struct token_log *log, const char *name)
{
    uint32_t number = intern_find(&log->names, name, strlen(name));

    return number == INTERN_NONE ? NULL : &log->entries.items[number];
}

bool token_log_has_revoked(const struct token_log *log, const struct token *token)
{
    const struct token_log_entry *entry = token_log_find(log, token->name);

    return entry && token->issued <= entry->revoked;
}

static bool write_line(const char *state, const char *verb, int64_t time, const char *name,
                       struct error *error)
{
    AUTO_FREE char *path = text_format(PATH_FORMAT, state);
    AUTO_CLOSE int fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    struct wait wait = wait_begin(10 * SECOND, "another program's lock on %s", path);
    char last = '\n';

    while (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        if (!wait_may_go_on(&wait))
            return wait_fail(&wait, error);
        usleep(1000);
    }

    off_t size = fd >= 0 ? lseek(fd, 0, SEEK_END) : -1;

    if (size < 0 || (size && pread(fd, &last, 1, size - 1) != 1))
        return error_system(error, errno, "cannot write %s", path);

    AUTO_FREE char *line =
        text_format("%s%s %" PRId64 " %s\n", last == '\n' ? "" : "\n", verb, time, name);

    if (file_write_all(fd, line, strlen(line)) && fsync(fd) == 0)
        return true;
    error_system(error, errno, "cannot write %s", path);
    /* Part of a line would shut every guest out, or name another. */
    if (ftruncate(fd, size) != 0)
        error_remedy(error, "remove its last line, which may be cut short");
    return false;
}

bool token_log_write_issue(const char *state, const struct token *token, struct error *error)
{
    return write_line(state, token->is_group ? "group" : "guest", token->issued, token->name,
                      error);
}

bool token_log_write_revocation(const char *state, const char *name, int64_t time,
                                struct error *error)
{
    return write_line(state, "revoke", time, name, error);
}
