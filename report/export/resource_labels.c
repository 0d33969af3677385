#include "report/export/resource_labels.h"

#include "common/text.h"
#include "proto/label_set.h"

#include <string.h>

/* Pyroscope's defaults are 30 labels, of which it adds some itself, and 1,024 and 2,048 bytes. */
#define SERIES_LABEL_LIMIT 27
#define KEY_SIZE_LIMIT 1000
#define VALUE_SIZE_LIMIT 2048

static void add(struct flat_profile *flat, struct flat_labels *labels, const char *key,
                const char *value)
{
    char shown[VALUE_SIZE_LIMIT + 1];

    if (!key || !value || labels->count >= SERIES_LABEL_LIMIT)
        return;
    text_escape(shown, sizeof(shown), value, strlen(value));
    flat_labels_add(flat, labels, key, shown);
}

/* Those that start with two underscores steer Pyroscope, which is not for a guest to do. */
static void add_guest_label(struct flat_profile *flat, struct flat_labels *labels,
                            enum label_style style, const struct label *label)
{
    AUTO_FREE char *name = (style == LABELS_OTLP ? text_printable : identifier_of)(label->key);

    if (!text_starts_with(name, "__") && strlen(name) <= KEY_SIZE_LIMIT)
        add(flat, labels, name, label->value);
}

void resource_labels_add(struct flat_profile *flat, struct flat_labels *labels,
                         enum label_style style, const struct profile_guest *guest,
                         const char *process_name, const char *process_labels)
{
    AUTO_FREE char *service = label_service(process_labels, process_name);
    AUTO_FREE char *unit = label_set_find(process_labels, LABEL_UNIT);
    AUTO_FREE char *container = label_set_find(process_labels, LABEL_CONTAINER);
    AUTO_FREE char *container_id = label_set_find(process_labels, LABEL_CONTAINER_ID);
    AUTO_FREE char *pod_path = label_set_find(process_labels, LABEL_POD);
    char *pod = pod_path, *namespace = pod && strchr(pod, '/') ? strsep(&pod, "/") : NULL;
    const struct {
        const char *keys[LABEL_STYLES], *value;
    } rows[] = {
        {{"service_name", "service.name"}, *service ? service : "unknown_service"},
        {{"guest", "host.name"}, guest->name},
        {{"host", "virtprof.host"}, guest->host},
        /* Each login has a scope of its own, which would make a new series. */
        {{"unit", "systemd.unit"}, unit && !text_ends_with(unit, ".scope") ? unit : NULL},
        {{"container", "container.name"}, container},
        {{NULL, "container.id"}, container_id},
        {{"pod", "k8s.pod.name"}, pod},
        {{"namespace", "k8s.namespace.name"}, namespace},
    };

    TABLE_EACH (row, rows)
        add(flat, labels, row->keys[style], row->value);
    for (size_t i = 0; i < guest->label_count; i++)
        add_guest_label(flat, labels, style, &guest->labels[i]);
}
