#include "proto/net/transport.h"

#include "common/background_call.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <nss.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <termios.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#define VIRTIO_PORTS "/sys/class/virtio-ports"
#define PLACE_LIMIT 8

/* A host name can stand for several socket addresses. */
struct places {
    struct place {
        union {
            struct sockaddr any;
            struct sockaddr_un local;
            struct sockaddr_vm vsock;
            struct sockaddr_in6 internet; /* IPv4 is shorter, with its port in the same place */
        };
        socklen_t size;
    } items[PLACE_LIMIT];
    size_t count;
};

extern const char _DYNAMIC[] __attribute__((weak));

/* glibc has these two sources built in. For any other, a static program would load a library. */
static void keep_to_built_in_resolvers(void)
{
    if (!_DYNAMIC)
        __nss_configure_lookup("hosts", "files dns");
}

struct name_lookup {
    char *name;
    int status;
    struct addrinfo *found;
};

static void look_up(void *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct name_lookup *lookup = context;

    pthread_once(&once, keep_to_built_in_resolvers);
    lookup->status = getaddrinfo(lookup->name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM},
                                 &lookup->found);
}

static void name_lookup_free(void *context)
{
    struct name_lookup *lookup = context;

    if (!lookup->status)
        freeaddrinfo(lookup->found);
    free(lookup->name);
    free(lookup);
}

static bool resolve(const struct address *address, struct places *places, struct error *error)
{
    struct name_lookup *lookup = NEW(struct name_lookup);
    struct wait wait = wait_begin(MINUTE, "the address of %s", address->name);

    lookup->name = text_copy(address->name);

    AUTO(background_call)
    struct background_call *call = background_call_start(look_up, name_lookup_free, lookup);

    if (!background_call_await(call, &wait))
        return wait_fail(&wait, error);
    if (lookup->status)
        return error_set(error, "cannot look up %s: %s", address->name,
                         gai_strerror(lookup->status));
    for (struct addrinfo *one = lookup->found; one && places->count < PLACE_LIMIT;
         one = one->ai_next) {
        struct place *place = &places->items[places->count++];

        place->size = MIN(one->ai_addrlen, sizeof(place->internet));
        memcpy(&place->internet, one->ai_addr, place->size);
        place->internet.sin6_port = htons(address->port);
    }
    return true;
}

static bool find_places(const struct address *address, uint32_t default_cid, struct places *places,
                        struct error *error)
{
    struct place *place = places->items;

    *places = (struct places){0};
    if (address->transport == TRANSPORT_TLS)
        return resolve(address, places, error);
    if (address->transport == TRANSPORT_VSOCK) {
        place->vsock.svm_family = AF_VSOCK;
        place->vsock.svm_cid = address->has_cid ? address->cid : default_cid;
        place->vsock.svm_port = address->port;
        place->size = sizeof(place->vsock);
    } else {
        place->local.sun_family = AF_UNIX;
        memcpy(place->local.sun_path, address->name, sizeof(place->local.sun_path));
        place->size = sizeof(place->local);
    }
    places->count = 1;
    return true;
}

static int open_socket(const struct place *place)
{
    int family = place->any.sa_family;
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    /* Accepted sockets inherit these. */
    if (fd >= 0 && (family == AF_INET || family == AF_INET6)) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    }
    return fd;
}

/* Returns an errno, or 0. */
static int connect_within(int fd, const struct place *place, int64_t timeout, int cancel_fd)
{
    struct pollfd waits[] = {{fd, POLLOUT, 0}, {cancel_fd, POLLIN, 0}};
    int code = ETIMEDOUT;

    if (connect(fd, &place->any, place->size) == 0)
        return 0;
    if (errno != EINPROGRESS)
        return errno;
    if (poll(waits, LENGTH(waits), (int)(timeout / MILLISECOND)) > 0 && waits[0].revents)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){sizeof(code)});
    return code;
}

static int connect_socket(const struct address *address, int64_t timeout, int cancel_fd,
                          struct error *error)
{
    struct places places;
    int code = 0;

    if (!find_places(address, VMADDR_CID_HOST, &places, error))
        return -1;
    for (const struct place *place = places.items; place < places.items + places.count; place++) {
        AUTO_CLOSE int fd = open_socket(place);

        code = fd < 0 ? errno : connect_within(fd, place, timeout, cancel_fd);
        if (!code)
            return take_descriptor(&fd);
    }
    error_system(error, code, "cannot connect");
    if (code == EACCES && address->transport == TRANSPORT_UNIX)
        error_remedy(error, "run as the collector's user, or open the socket to others with chmod");
    else if (code == EAFNOSUPPORT || code == ENODEV)
        error_remedy(error, "give the VM a device for this transport, and load its driver");
    else
        error_remedy(error, "check that 'virtprof collect' listens there");
    return -1;
}

/* Without udev there is no /dev/virtio-ports, but the kernel always has the names. */
static char *find_virtio_port(const char *name)
{
    DIR *ports = opendir(VIRTIO_PORTS);
    char *device = NULL;

    for (struct dirent *port; ports && !device && (port = readdir(ports));) {
        AUTO_FREE char *its_name = file_read_text(KIB, VIRTIO_PORTS "/%s/name", port->d_name);

        if (its_name && text_equal(text_trim(its_name), name))
            device = text_format("/dev/%s", port->d_name);
    }
    if (ports)
        closedir(ports);
    return device;
}

static int open_serial(const char *name, struct error *error)
{
    AUTO_FREE char *device = strchr(name, '/') ? text_copy(name) : find_virtio_port(name);
    struct termios settings;
    struct stat status;

    if (!device) {
        error_set(error, "this machine has no virtio-serial port named %s", name);
        error_remedy(error, "on the host, add one with 'virtprof guests --prepare DOMAIN'");
        return -1;
    }

    AUTO_CLOSE int fd = open(device, O_RDWR | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

    if (fd < 0 || fstat(fd, &status) != 0) {
        error_system(error, errno, "cannot open %s", device);
        if (error->code == EBUSY)
            error_remedy(error, "a port serves one program at a time; is another agent running?");
        else if (error->code == EACCES)
            error_remedy(error, "run as root, or give this user the device");
        return -1;
    }
    if (!S_ISCHR(status.st_mode)) {
        error_set(error, "%s is not a serial device", device);
        return -1;
    }
    if (tcgetattr(fd, &settings) == 0) {
        cfmakeraw(&settings);
        tcsetattr(fd, TCSANOW, &settings);
    }
    return take_descriptor(&fd);
}

int transport_connect(const struct address *address, int64_t timeout, int cancel_fd,
                      struct error *error)
{
    if (address->transport == TRANSPORT_SERIAL)
        return open_serial(address->name, error);
    return connect_socket(address, timeout, cancel_fd, error);
}

/* A killed collector leaves its socket file behind. */
static bool clear_stale_socket(const struct place *place, struct error *error)
{
    const char *path = place->local.sun_path;
    struct stat status;

    if (lstat(path, &status) != 0)
        return true;
    if (!S_ISSOCK(status.st_mode)) {
        error_set(error, "%s exists, and is not a socket", path);
        return error_remedy(error, "choose another path");
    }

    AUTO_CLOSE int fd = open_socket(place);
    int code = connect_within(fd, place, 0, -1);

    if (!code || code == EAGAIN) {
        error_set(error, "another program is listening there");
        return error_remedy(error, "stop it, or choose another path");
    }
    if (code != ECONNREFUSED)
        return error_system(error, code, "cannot tell whether %s is in use", path);
    return unlink(path) == 0 || error_system(error, errno, "cannot remove the stale %s", path);
}

static void name_chosen_port(int fd, struct address *address)
{
    struct place bound = {.size = sizeof(bound.internet)};
    char *port = strrchr(address->text, ':');

    if (getsockname(fd, &bound.any, &bound.size) != 0)
        return;
    address->port = ntohs(bound.internet.sin6_port);
    snprintf(port, address->text + sizeof(address->text) - port, ":%u", address->port);
}

static int listen_at(struct address *address, const struct place *place, struct error *error)
{
    bool is_file = place->any.sa_family == AF_UNIX;

    if (is_file && !clear_stale_socket(place, error))
        return -1;

    AUTO_CLOSE int fd = open_socket(place);

    /* On Linux, the file that bind() makes takes its mode from the socket. */
    if (fd < 0 || (is_file && fchmod(fd, 0600) != 0) || bind(fd, &place->any, place->size) != 0 ||
        listen(fd, SOMAXCONN) != 0) {
        error_system(error, errno, "cannot bind a socket");
        if (error->code == EADDRINUSE)
            error_remedy(error, "another program listens there; stop it, or choose another port");
        else if (error->code == EACCES && !is_file)
            error_remedy(error, "choose a port from 1024 up, which needs no privilege");
        return -1;
    }
    if (address->transport == TRANSPORT_TLS && !address->port)
        name_chosen_port(fd, address);
    return take_descriptor(&fd);
}

int transport_listen(struct address *address, struct error *error)
{
    struct places places = {0};
    int fd = -1;

    if (address->transport == TRANSPORT_SERIAL && !strchr(address->name, '/')) {
        error_usage(error, "that is the guest's end of a serial port");
        error_remedy(error, "use --libvirt; or serial:./GUEST.sock, for QEMU to connect to");
    } else if (find_places(address, VMADDR_CID_ANY, &places, error)) {
        for (size_t i = 0; fd < 0 && i < places.count; i++) {
            fd = listen_at(address, &places.items[i], error);
            if (fd < 0 && error->code != EADDRNOTAVAIL && error->code != EAFNOSUPPORT)
                break;
        }
    }
    if (fd < 0)
        error_prefix(error, "cannot listen on %s", address->text);
    return fd;
}

int transport_accept(int listening, struct caller *caller)
{
    struct place place = {.size = offsetof(struct place, size)};
    int fd = accept4(listening, &place.any, &place.size, SOCK_NONBLOCK | SOCK_CLOEXEC);

    *caller = (struct caller){.place = "a local process"};
    if (fd < 0 || place.any.sa_family == AF_UNIX)
        return fd;
    if (place.any.sa_family == AF_VSOCK) {
        caller->cid = place.vsock.svm_cid;
        snprintf(caller->place, sizeof(caller->place), "CID %u", caller->cid);
    } else {
        getnameinfo(&place.any, place.size, caller->place, sizeof(caller->place), NULL, 0,
                    NI_NUMERICHOST);
    }
    return fd;
}
