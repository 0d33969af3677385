#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "host/commands/commands.h"
#include "host/state/keys.h"
#include "host/state/state_dir.h"
#include "host/state/token_log.h"
#include "host/store/store.h"

#include <dirent.h>
#include <errno.h>
#include <grp.h>
#include <string.h>
#include <unistd.h>

struct token_settings {
    const char *store, *state;
    const char *group, *revoked;
    bool lists;
};

static bool check_name(const char *name, struct error *error)
{
    size_t size = strspn(name, TOKEN_NAME_CHARACTERS);

    if (size && !name[size] && size <= TOKEN_NAME_LIMIT)
        return true;
    error_usage(error, "'%s' cannot be the name of a token", name);
    return error_remedy(error, "use up to %d letters, digits, '.', '_' and '-'", TOKEN_NAME_LIMIT);
}

/* Other programs take these as subcommands. After "--", they are names like any other. */
static bool check_is_no_verb(const struct arguments *arguments, struct error *error)
{
    static const struct {
        const char *verb, *form;
    } verbs[] = {
        {"list", "--list"},
        {"ls", "--list"},
        {"show", "--list"},
        {"revoke", "--revoke NAME"},
        {"delete", "--revoke NAME"},
        {"remove", "--revoke NAME"},
        {"rm", "--revoke NAME"},
        {"group", "--group NAME"},
        {"help", "--help"},
        {"create", "NAME"},
        {"new", "NAME"},
        {"add", "NAME"},
        {"issue", "NAME"},
        {"generate", "NAME"},
    };
    const char *word = arguments->operand_count ? *arguments->operands : "";

    for (char **typed = arguments->typed; *typed; typed++)
        if (text_equal(*typed, "--"))
            return true;
    TABLE_EACH (each, verbs) {
        if (strcasecmp(word, each->verb) != 0)
            continue;
        error_usage(error, "'%s' is not a subcommand of token", word);
        return error_remedy(error,
                            "run 'virtprof token %s'; for a guest of that name, "
                            "'virtprof token -- %s'",
                            each->form, word);
    }
    return true;
}

/*
 * New keys in a mistyped folder would give tokens that no collector accepts. So the folder must be
 * the packaged collector's, one that a collector has used, or an empty one.
 */
static bool check_state(const char *state, struct error *error)
{
    static const char *const signs[] = {"keys", "control", STORE_FILE_NAME};
    DIR *folder = opendir(state);
    bool is_missing = !folder && errno == ENOENT, has_sign = false;
    size_t count = 0;

    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        count += *entry->d_name != '.' && !text_equal(entry->d_name, "lost+found");
        TABLE_EACH (sign, signs)
            has_sign |= text_equal(entry->d_name, *sign);
    }
    if (folder)
        closedir(folder);
    if (has_sign || (!is_missing && !count) || text_equal(state, STORE_DEFAULT_LOCATION))
        return true;
    error_set(error, "%s %s", state, is_missing ? "does not exist" : "is no collector's folder");
    return error_remedy(error, "give the --store or --state that the collector has; to make tokens "
                               "before its first start, make that folder first, empty");
}

/* Files that root made would be closed to the collector. */
static bool become_owner(const char *state, struct error *error)
{
    struct stat folder;

    if (geteuid() != 0 || stat(state, &folder) != 0 || folder.st_uid == 0)
        return true;
    if (setgroups(0, NULL) != 0 || setgid(folder.st_gid) != 0 || setuid(folder.st_uid) != 0)
        return error_system(error, errno, "cannot act as the owner of %s", state);
    return true;
}

/* A revocation covers what was issued before it, even if this clock has since been set back. */
static int64_t next_time(const struct token_log_entry *entry)
{
    int64_t now = MAX(clock_wall(), TOKEN_LOG_EARLIEST_TIME);

    return entry ? MAX(now, MAX(entry->issued, entry->revoked) + 1) : now;
}

static bool issue(const char *state, const struct token_log *token_log, const char *name,
                  bool is_group, struct error *error)
{
    if (!check_name(name, error))
        return false;

    const struct token_log_entry *entry = token_log_find(token_log, name);
    struct token token = {.issued = next_time(entry), .is_group = is_group};

    if (entry && entry->is_group != is_group && entry->issued > entry->revoked) {
        error_set(error, "%s is already the name of a %s", name, is_group ? "guest" : "group");
        return error_remedy(error, "choose another, or first run 'virtprof token --revoke %s'",
                            name);
    }
    memcpy(token.name, name, strlen(name) + 1);

    AUTO(keys) struct keys *keys = keys_open(state, error);

    if (!keys || !keys_sign(keys, &token, error) || !token_log_write_issue(state, &token, error))
        return false;

    AUTO_FREE char *text = token_format(&token);

    puts(text);
    return true;
}

static bool revoke_tokens(const char *state, const struct token_log *token_log, const char *name,
                          struct error *error)
{
    const struct token_log_entry *entry = token_log_find(token_log, name);

    if (!entry) {
        error_set(error, "no token was made for '%s' with the keys in %s", name, state);
        return error_remedy(
            error, strchr(name, '/')
                       ? "a group's members share one token: revoke the group's"
                       : "'virtprof token --list' shows the names; for one that the ledger "
                         "has lost, make a token and then revoke it");
    }
    if (!token_log_write_revocation(state, name, next_time(entry), error))
        return false;
    log_note("revoked every token made so far for %s", name);
    return true;
}

static void list_tokens(const char *state, const struct token_log *token_log)
{
    if (!token_log->names.count) {
        log_note("no token was made with the keys in %s", state);
        return;
    }
    printf("%-7s %-8s %-21s %s\n", "KIND", "STATE", "LAST MADE", "NAME");
    for (uint32_t i = 0; i < token_log->names.count; i++) {
        const struct token_log_entry *entry = &token_log->entries.items[i];
        AUTO_FREE char *name = text_printable(intern_key(&token_log->names, i));
        time_t issued = entry->issued / SECOND;
        char date[32];

        strftime(date, sizeof(date), "%FT%TZ", gmtime(&issued));
        printf("%-7s %-8s %-21s %s\n", entry->is_group ? "group" : "guest",
               entry->issued > entry->revoked ? "valid" : "revoked", date, name);
    }
}

static bool act(const struct token_settings *settings, const struct arguments *arguments,
                struct error *error)
{
    const char *state = state_location(settings->state, settings->store);
    AUTO(token_log) struct token_log token_log = {0};

    if (!check_is_no_verb(arguments, error))
        return false;
    if (arguments->operand_count + !!settings->group + !!settings->revoked + settings->lists != 1)
        return error_usage(error, "give one of NAME, --group NAME, --revoke NAME and --list");
    if (!check_state(state, error) || !become_owner(state, error))
        return false;
    if (!token_log_refresh(&token_log, state, error))
        return error->code == EACCES &&
               error_remedy(error, "run as root, or as the collector's user");
    if (settings->revoked)
        return revoke_tokens(state, &token_log, settings->revoked, error);
    if (!settings->lists)
        return issue(state, &token_log, settings->group ?: *arguments->operands, settings->group,
                     error);
    list_tokens(state, &token_log);
    return true;
}

static int run_token(void *settings, const struct arguments *arguments)
{
    struct error error;

    return act(settings, arguments, &error) ? EXIT_DONE : command_fail(&error);
}

static const struct option_spec token_options[] = {
    {"group", 0, "NAME", option_text, offsetof(struct token_settings, group),
     "a token for any number of machines, which appear as NAME/INSTANCE-ID", NULL},
    {"revoke", 0, "NAME", option_text, offsetof(struct token_settings, revoked),
     "refuse every token made so far for this guest or group", NULL},
    {"list", 0, NULL, option_flag, offsetof(struct token_settings, lists),
     "show the names that have tokens", NULL},
    {"store", 0, "STORE", option_text, offsetof(struct token_settings, store),
     "the collector's (default: $VIRTPROF_STORE, or " STORE_DEFAULT_LOCATION ")", NULL},
    {"state", 0, "DIR", option_text, offsetof(struct token_settings, state),
     "the collector's, if it was given one", NULL},
    {0},
};

const struct command token_command = {
    .name = "token",
    .summary = "make, list and revoke the tokens that agents need for TLS",
    .usage = "NAME | --group NAME | --revoke NAME | --list [OPTIONS]",
    .description = "Prints a token: one line that lets an agent recognize this collector, and\n"
                   "proves the guest's name to it. Keep it secret. The collector need not be\n"
                   "running; if it is, a revocation takes effect within a second.",
    .examples = "$ token db-1 | ssh db-1 'umask 077; cat > token'\n"
                "$ token --group web --store ./store\n"
                "$ token --revoke db-1",
    .groups = (const struct option_group[]){{"Options", token_options, 0}, {0}},
    .operands = OPERANDS_ANYWHERE,
    .settings_size = sizeof(struct token_settings),
    .run = run_token,
};
