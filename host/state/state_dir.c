#include "host/state/state_dir.h"

#include "common/clock.h"
#include "common/text.h"
#include "host/store/store.h"
#include "proto/net/transport.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define SOCKET_NAME "control"
/* A collector that was just killed holds its lock until the kernel has finished with it. */
#define CLAIM_TIMEOUT SECOND
#define CLAIM_STEP (10 * MILLISECOND)

static bool is_folder(const char *store)
{
    return !strstr(store, "://");
}

const char *state_location(const char *state, const char *store)
{
    if (state)
        return state;
    store = store_location(store);
    return is_folder(store) ? store : STORE_DEFAULT_LOCATION;
}

bool state_make(const char *folder, struct error *error)
{
    if (mkdir(folder, 0700) == 0 || errno == EEXIST)
        return true;
    error_system(error, errno, "cannot make the folder %s", folder);
    return error_remedy(error, "give --state a folder that you can write");
}

static int claim(const char *folder, const char *advice, struct error *error)
{
    AUTO_CLOSE int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int64_t deadline = clock_monotonic() + CLAIM_TIMEOUT;

    while (fd >= 0) {
        if (flock(fd, LOCK_EX | LOCK_NB) == 0)
            return take_descriptor(&fd);
        if (errno != EWOULDBLOCK)
            break;
        if (clock_monotonic() > deadline) {
            error_set(error, "another collector is already using %s", folder);
            error_remedy(error, "one collector can take several --listen addresses; %s", advice);
            return -1;
        }
        usleep(CLAIM_STEP / MICROSECOND);
    }
    error_system(error, errno, "cannot lock the folder %s", folder);
    return -1;
}

int state_claim(const char *state, struct error *error)
{
    if (!state_make(state, error))
        return -1;
    return claim(state, "a second needs its own --store and --state", error);
}

int state_claim_store(const char *store, struct error *error)
{
    return claim(store, "a second needs its own --store", error);
}

bool state_covers_store(const char *state, const char *store)
{
    struct stat one, other;

    return !is_folder(store) || (stat(state, &one) == 0 && stat(store, &other) == 0 &&
                                 one.st_dev == other.st_dev && one.st_ino == other.st_ino);
}

/* A socket's path has at most 107 bytes, so a long one goes through the folder's descriptor. */
static int open_socket_address(const char *state, struct address *address, struct error *error)
{
    int folder = open(state, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_FREE char *whole = text_format("unix:%s/" SOCKET_NAME, state);
    AUTO_FREE char *brief = text_format("unix:/proc/self/fd/%d/" SOCKET_NAME, folder);

    if (folder < 0)
        error_system(error, errno, "cannot open %s", state);
    else if (!address_parse(whole, address, error))
        address_parse(brief, address, error);
    return folder;
}

int state_listen(const char *state, struct error *error)
{
    struct address address;
    AUTO_CLOSE int folder = open_socket_address(state, &address, error);

    return folder < 0 ? -1 : transport_listen(&address, error);
}

int state_connect(const char *state, struct error *error)
{
    struct address address;
    AUTO_CLOSE int folder = open_socket_address(state, &address, error);
    int fd = folder < 0 ? -1 : transport_connect(&address, 0, -1, error);

    if (fd >= 0)
        return fd;
    if (error->code == ENOENT || error->code == ECONNREFUSED) {
        error_set(error, "no collector is running with its state in %s", state);
        error->code = ECONNREFUSED;
        error_remedy(error, "start 'virtprof collect', or name its folder with --store or --state");
    } else {
        error_system(error, error->code, "cannot reach the collector through %s", state);
        if (error->code == EACCES)
            error_remedy(error, "run as root, or as the collector's user");
    }
    return -1;
}
