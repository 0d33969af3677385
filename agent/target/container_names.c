#include "agent/target/container_names.h"

#include "common/file.h"
#include "common/process/child.h"
#include "common/process/sandbox.h"
#include "common/text.h"
#include "probe/platform/credentials.h"

#include <jansson.h>
#include <limits.h>
#include <string.h>

#define FILE_LIMIT (16 * MIB)
#define PARSER_PATIENCE SECOND
#define CONTAINERD_TASKS "/run/containerd/io.containerd.runtime.v2.task"

#define NAME_EACH(name, list)                  \
    for (char *(name) = (char *)(list)->bytes; \
         (name) && (name) < (char *)(list)->bytes + (list)->size; (name) += strlen(name) + 1)

static struct buffer list_folder(const char *path)
{
    struct buffer names = {0};

    file_read(path, FILE_NAMES, FILE_LIMIT, &names);
    return names;
}

/* POD_NAMESPACE_CONTAINER-ID.log, where a long name cuts the id short. No name has an underscore.
 */
static void read_kubelet_links(struct container *container)
{
    AUTO(buffer) struct buffer links = list_folder("/var/log/containers");

    NAME_EACH (link, &links) {
        AUTO_FREE char *copy = text_copy(link);
        char *rest = copy, *pod = strsep(&rest, "_"), *namespace = strsep(&rest, "_");
        char *dash = rest ? strrchr(rest, '-') : NULL;
        size_t size = dash ? strcspn(dash + 1, ".") : 0;

        if (size < SHORT_ID_LENGTH || strncmp(dash + 1, container->id, size) != 0)
            continue;
        snprintf(container->name, sizeof(container->name), "%.*s", (int)(dash - rest), rest);
        snprintf(container->pod, sizeof(container->pod), "%s/%s", namespace, pod);
    }
}

/* NAMESPACE_POD_UID. The pause container has no link, so only this tells of its pod. */
static void read_kubelet_pods(struct container *container)
{
    AUTO(buffer) struct buffer folders = list_folder("/var/log/pods");

    NAME_EACH (folder, &folders) {
        AUTO_FREE char *copy = text_copy(folder);
        char *uid = copy, *namespace = strsep(&uid, "_"), *pod = strsep(&uid, "_");

        if (uid && text_equal(uid, container->pod_uid))
            snprintf(container->pod, sizeof(container->pod), "%s/%s", namespace, pod);
    }
}

typedef const char *json_picker(const json_t *file, const char *id);

struct json_query {
    struct buffer text;
    json_picker *pick;
    const char *id;
};

static void run_query(void *context, struct channel *parent)
{
    const struct json_query *query = context;

    sandbox_enter(0);
    json_object_seed(1); /* or it would open /dev/urandom */

    json_t *file = json_loadb((const char *)query->text.bytes, query->text.size, 0, NULL);
    const char *value = query->pick(file, query->id) ?: "";

    channel_send(parent, 1, value, strnlen(value, PATH_MAX) + 1, -1, NULL);
}

/*
 * One text of a JSON file, or NULL. Users write some of these files, so a child parses them in a
 * sandbox. Others hold a container's environment, with its secrets, of which nothing is kept.
 */
static char *query_file(const char *path, json_picker *pick, const char *id)
{
    struct json_query query = {.pick = pick, .id = id};
    struct child_job job = {.name = "json", .run = run_query, .context = &query};
    struct child parser;
    struct message answer;
    struct error error;
    char *value = NULL;

    if (file_read(path, FILE_REGULAR, FILE_LIMIT, &query.text) &&
        child_start(&parser, &job, &error)) {
        if (channel_receive(&parser.channel, clock_monotonic() + PARSER_PATIENCE, &answer) ==
            CHANNEL_MESSAGE) {
            descriptor_auto(&answer.fd);
            value = answer.body.size > 1 ? text_copy(cursor_string(&answer.body)) : NULL;
        }
        child_finish(&parser, 0);
    }
    buffer_release(&query.text);
    return value;
}

static const char *pick_docker_root(const json_t *file, UNUSED const char *id)
{
    return json_string_value(json_object_get(file, "data-root"));
}

static const char *pick_docker_name(const json_t *file, UNUSED const char *id)
{
    const char *name = json_string_value(json_object_get(file, "Name"));

    return name ? name + (*name == '/') : NULL;
}

static const char *pick_podman_name(const json_t *file, const char *id)
{
    for (size_t i = 0; i < json_array_size(file); i++) {
        const json_t *entry = json_array_get(file, i);

        if (text_equal(json_string_value(json_object_get(entry, "id")) ?: "", id))
            return json_string_value(json_array_get(json_object_get(entry, "names"), 0));
    }
    return NULL;
}

static const char *pick_nerdctl_name(const json_t *file, UNUSED const char *id)
{
    return json_string_value(json_object_get(json_object_get(file, "annotations"), "nerdctl/name"));
}

/* Takes `path`. */
static void try_file(struct container *container, char *path, json_picker *pick)
{
    AUTO_FREE char *name = *container->name ? NULL : query_file(path, pick, container->id);

    if (name)
        snprintf(container->name, sizeof(container->name), "%s", name);
    free(path);
}

static void read_docker(struct container *container, const char *root)
{
    try_file(container, text_format("%s/containers/%s/config.v2.json", root, container->id),
             pick_docker_name);
}

/* `data` is /var/lib, or its like in a user's home. */
static void read_engines(struct container *container, const char *data)
{
    static const char *const drivers[] = {"overlay", "vfs", "btrfs", "zfs"};
    static const char *const lists[] = {"containers", "volatile-containers"};
    AUTO_FREE char *docker = text_format("%s/docker", data);

    read_docker(container, docker);
    TABLE_EACH (driver, drivers)
        TABLE_EACH (list, lists)
            try_file(
                container,
                text_format("%s/containers/storage/%s-containers/%s.json", data, *driver, *list),
                pick_podman_name);
}

static void read_rootless(struct container *container)
{
    AUTO_FREE char *home = access_home_of((uid_t)container->owner);
    AUTO_FREE char *data = home ? text_format("%s/.local/share", home) : NULL;

    if (data)
        read_engines(container, data);
}

static void read_moved_docker(struct container *container)
{
    AUTO_FREE char *root = query_file("/etc/docker/daemon.json", pick_docker_root, "");

    read_docker(container, root ?: "/var/snap/docker/common/var-lib-docker");
}

static void read_containerd(struct container *container)
{
    AUTO(buffer) struct buffer namespaces = list_folder(CONTAINERD_TASKS);

    NAME_EACH (namespace, &namespaces)
        try_file(container,
                 text_format(CONTAINERD_TASKS "/%s/%s/config.json", namespace, container->id),
                 pick_nerdctl_name);
}

void container_names_read(struct container *container)
{
    *container->name = '\0';
    if (*container->pod_uid) {
        read_kubelet_links(container);
        read_kubelet_pods(container);
        return;
    }
    read_engines(container, "/var/lib");
    if (!*container->name && container->owner > 0)
        read_rootless(container);
    if (!*container->name)
        read_moved_docker(container);
    if (!*container->name)
        read_containerd(container);
}
