#include "report/symbolize/parser_process.h"

#include "common/array.h"
#include "common/log.h"
#include "common/process/child.h"
#include "common/process/sandbox.h"
#include "common/text.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define OPEN_LIMIT (2 * SECOND)
#define PARSE_LIMIT (2 * MINUTE) /* a large program's tables are read at the first question */
#define FAILURE_LIMIT 8
#define PARSER_STACK_SIZE (64 * MIB) /* the demangler keeps all of a name there */
#define SPARSE_SIZE (256 * MIB)
#define SPARSE_RATIO 16

enum {
    OPEN = 1,
    WAS_OPENED,
    WAS_REFUSED
};

static struct child opener, parser;
static struct channel sending = {-1, .waiting_fd = -1}, receiving = {-1, .waiting_fd = -1};
static unsigned generation, opener_failures;
static string_list stalled_folders;

static void stop_children(void)
{
    child_finish(&opener, WAIT_SLICE);
    child_finish(&parser, WAIT_SLICE);
}

/* This process never reads from the pair, so it never holds a file whose closing could hang. */
static bool start(struct child *child, struct child_job job, struct channel *end)
{
    struct error error;

    if (child->pid)
        return true;
    if (sending.fd < 0 && channel_pair(&sending, &receiving))
        atexit(stop_children);
    job.context = end;
    job.kept[0] = end->fd;
    if (child_start(child, &job, &error))
        return true;
    log_retry(&error);
    return false;
}

/* A sparse file costs its maker nothing, and can claim tables that take minutes to walk. */
static bool is_sparse(const struct stat *status)
{
    return status->st_size > (off_t)SPARSE_SIZE &&
           status->st_size / SPARSE_RATIO > status->st_blocks * DEV_BSIZE;
}

static int open_elf(const char *path)
{
    char magic[SELFMAG];
    struct stat status;

    /* The path may be a guest's. Opening a device can act on it; files in /proc have no size. */
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_size < (off_t)sizeof(Elf32_Ehdr) || is_sparse(&status))
        return -1;

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

    return pread(fd, magic, SELFMAG, 0) == SELFMAG && memcmp(magic, ELFMAG, SELFMAG) == 0
               ? take_descriptor(&fd)
               : -1;
}

static void run_opener(void *to_parser, struct channel *parent)
{
    for (struct message path; channel_receive(parent, INT64_MAX, &path) == CHANNEL_MESSAGE;) {
        AUTO_CLOSE int fd = open_elf(cursor_string(&path.body));
        bool is_sent = fd >= 0 && channel_send(to_parser, OPEN, NULL, 0, fd, NULL);

        channel_send(parent, is_sent ? WAS_OPENED : WAS_REFUSED, NULL, 0, -1, NULL);
    }
}

static void run_parser(void *from_opener, struct channel *parent)
{
    struct rlimit stack;

    getrlimit(RLIMIT_STACK, &stack);
    stack.rlim_cur = MIN(MAX(stack.rlim_cur, PARSER_STACK_SIZE), stack.rlim_max);
    setrlimit(RLIMIT_STACK, &stack);
    sandbox_enter(SANDBOX_FILE_STATUS | SANDBOX_TIMERS);
    parser_serve(parent, from_opener);
}

static bool is_worth_trying(const char *path)
{
    ARRAY_EACH (folder, &stalled_folders)
        if (text_starts_with(path, *folder))
            return false;
    /* Most paths that are tried are of the system's own debug files, and lead nowhere. */
    return opener_failures < FAILURE_LIMIT &&
           (!text_starts_with(path, "/usr/lib/debug/.build-id/") || access(path, F_OK) == 0);
}

bool parser_open_file(const char *path)
{
    struct wait wait = wait_begin(OPEN_LIMIT, "%s", path);
    struct message reply;

    if (!is_worth_trying(path) ||
        !start(&opener, (struct child_job){"opener", .run = run_opener}, &sending))
        return false;
    if (channel_send(&opener.channel, OPEN, path, strlen(path) + 1, -1, &wait) &&
        channel_await(&opener.channel, &wait, &reply) == CHANNEL_MESSAGE)
        return reply.type == WAS_OPENED;
    log_warning("%s does not answer; going on without debug files from its folder", path);
    ARRAY_PUSH(&stalled_folders, duplicate(path, text_basename(path) - path));
    opener_failures++;
    child_finish(&opener, 0);
    return false;
}

struct cursor parser_ask(enum parser_request request, const void *bytes, size_t size,
                         const char *subject)
{
    struct wait wait = wait_begin(PARSE_LIMIT, "the parser of %s", subject);
    enum channel_status status = CHANNEL_CLOSED;
    struct message reply;

    if (generation >= FAILURE_LIMIT ||
        !start(&parser, (struct child_job){"parser", .run = run_parser}, &receiving))
        return (struct cursor){.failed = true};
    if (channel_send(&parser.channel, request, bytes, size, -1, &wait) &&
        (status = channel_await(&parser.channel, &wait, &reply)) == CHANNEL_MESSAGE) {
        descriptor_auto(&reply.fd);
        return reply.body;
    }

    int end = child_finish(&parser, status == CHANNEL_CLOSED ? SECOND : 0);
    AUTO_FREE char *account = child_describe_end(status == CHANNEL_CLOSED ? end : CHILD_ABANDONED);

    log_warning("the parser %s while reading %s; going on without %s", account, subject,
                ++generation < FAILURE_LIMIT ? "it" : "debug files or demangling");
    return (struct cursor){.failed = true};
}

unsigned parser_generation(void)
{
    return generation;
}
