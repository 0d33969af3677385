#include "agent/target/container.h"

#include "agent/broker/client.h"
#include "agent/target/container_names.h"
#include "common/clock.h"
#include "common/hash.h"
#include "common/text.h"

#include <stdio.h>
#include <string.h>

#define HEX_DIGITS "0123456789abcdef"
#define SHORTEST_UID 32 /* a static pod's has no dashes */
#define CACHE_SIZE 1024
/* The kubelet makes its link only after the container has started. */
#define FIRST_RETRY (100 * MILLISECOND)
#define LONGEST_RETRY MINUTE

/* As in "docker-ID.scope" or "kubepods-podUID.slice:cri-containerd:ID". conmon is a monitor. */
static void find_id(const char *group, struct container *container)
{
    if (strstr(group, "conmon"))
        return;
    for (size_t size; *(group += strcspn(group, HEX_DIGITS)); group += size)
        if ((size = strspn(group, HEX_DIGITS)) == CONTAINER_ID_LENGTH)
            memcpy(container->id, group, size);
}

static void find_pod_uid(const char *group, struct container *container)
{
    for (const char *at = group; (at = strstr(at, "pod"));) {
        size_t size = strspn(at += strlen("pod"), HEX_DIGITS "-_");

        if (size < SHORTEST_UID || size >= sizeof(container->pod_uid))
            continue;
        snprintf(container->pod_uid, size + 1, "%s", at);
        for (char *dash = container->pod_uid; (dash = strchr(dash, '_'));)
            *dash = '-';
    }
}

bool container_parse(const char *cgroup, struct container *container)
{
    AUTO_FREE char *copy = text_copy(cgroup);

    *container = (struct container){.owner = -1};
    for (char *rest = copy, *group; (group = strsep(&rest, "/"));) {
        find_id(group, container);
        find_pod_uid(group, container);
        if (container->owner < 0 && text_starts_with(group, "user-"))
            container->owner = strtoll(group + strlen("user-"), NULL, 10);
    }
    return *container->id || *container->pod_uid;
}

static bool has_same_ids(const struct container *one, const struct container *other)
{
    return text_equal(one->id, other->id) && text_equal(one->pod_uid, other->pod_uid) &&
           one->owner == other->owner;
}

static void look_up(pid_t pid, struct container *container)
{
    struct container told;

    if (!broker_is_connected()) {
        container_names_read(container);
        return;
    }

    struct broker_reply reply = broker_ask(BROKER_CALL(REQUEST_NAME_CONTAINER, &pid));

    if (MESSAGE_READ(&reply.body, &told) && has_same_ids(&told, container))
        *container = told;
}

static bool lacks_name(const struct container *container)
{
    return (*container->id &&
            (!*container->name || text_starts_with(container->id, container->name))) ||
           (*container->pod_uid && !strchr(container->pod, '/'));
}

bool container_of(pid_t pid, const char *cgroup, struct container *container)
{
    static struct cached_container {
        struct container container;
        int64_t next_try, pause;
    } * cache[CACHE_SIZE];

    if (!container_parse(cgroup, container))
        return false;

    const char *key = *container->id ? container->id : container->pod_uid;
    struct cached_container **slot = &cache[hash_bytes(key, strlen(key)) % CACHE_SIZE];
    struct cached_container known = {*container, 0, FIRST_RETRY};

    if (*slot && has_same_ids(&(*slot)->container, container))
        known = **slot;
    if (lacks_name(&known.container) && clock_monotonic() >= known.next_try) {
        look_up(pid, &known.container);
        known.next_try = clock_monotonic() + known.pause;
        known.pause = MIN(2 * known.pause, LONGEST_RETRY);
        free(*slot);
        *slot = duplicate(&known, sizeof(known));
    }
    *container = known.container;
    if (!*container->name)
        snprintf(container->name, SHORT_ID_LENGTH + 1, "%.*s", SHORT_ID_LENGTH, known.container.id);
    if (!*container->pod)
        memcpy(container->pod, known.container.pod_uid, sizeof(container->pod_uid));
    return true;
}
