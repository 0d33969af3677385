#include "agent/guest_names/guest_code.h"

#include "common/clock.h"
#include "common/text.h"
#include "proto/label_set.h"

#include <string.h>

#define PERIOD (10 * SECOND)
#define PERIOD_SIZE_LIMIT (4 * MIB)
#define SAMPLE_LIMIT 32768    /* that are read of a batch */
#define LONGEST_INSTRUCTION 4 /* of those that exit, other than by touching memory */

struct kept_site {
    char *function, *path, *process, *service;
    uint8_t build_id[BUILD_ID_LIMIT];
    size_t build_id_size;
    uint64_t address, depth; /* in its file */
    bool is_disputed;
};

static void site_free(struct kept_site *site)
{
    free(site->function);
    free(site->path);
    free(site->process);
    free(site->service);
    free(site);
}

static void period_release(struct guest_code_period *period)
{
    MAP_EACH (entry, &period->sites)
        site_free(entry->value);
    map_release(&period->sites);
    *period = (struct guest_code_period){0};
}

void guest_code_release(struct guest_code *code)
{
    TABLE_EACH (period, code->periods)
        period_release(period);
}

static bool agree(const struct kept_site *one, const struct kept_site *other)
{
    return !one->is_disputed && !other->is_disputed && text_equal(one->function, other->function) &&
           (*one->function || one->address - one->depth == other->address - other->depth) &&
           text_equal(one->path, other->path) && text_equal(one->process, other->process) &&
           text_equal(one->service, other->service);
}

static char *copy_name(const char *name)
{
    return text_copy(name ?: "");
}

static struct kept_site *site_new(const struct sample_reader *reader)
{
    const struct segment *segment = reader->segment;
    const struct segment_thread *thread = sample_reader_thread(reader);
    struct frame_description frame = segment_describe_frame(segment, sample_reader_leaf(reader));
    const char *process = segment_string(segment, thread->process_name);
    AUTO_FREE char *service = label_service(segment_string(segment, thread->labels), process);
    struct kept_site *site = NEW(struct kept_site);

    *site = (struct kept_site){copy_name(frame.name),
                               copy_name(frame.path),
                               copy_name(process),
                               copy_name(service),
                               .build_id_size = frame.build_id_size,
                               .address = frame.address,
                               .depth = frame.depth};
    memcpy(site->build_id, frame.build_id, frame.build_id_size);
    return site;
}

static void add_sample(struct guest_code_period *period, const struct sample_reader *reader)
{
    AUTO_FREE char *bias = label_set_find(sample_reader_attributes(reader), ATTRIBUTE_BIAS);

    if (!bias || !sample_reader_leaf(reader))
        return;

    struct kept_site *site = site_new(reader);
    uint64_t address = site->address + strtoull(bias, NULL, 16);
    struct kept_site *known = map_get(&period->sites, address);

    if (known)
        known->is_disputed = !agree(known, site);
    if (known || period->size >= PERIOD_SIZE_LIMIT) {
        site_free(site);
        return;
    }
    period->size += sizeof(*site) + strlen(site->function) + strlen(site->path) +
                    strlen(site->process) + strlen(site->service);
    map_put(&period->sites, address, site);
}

void guest_code_add(struct guest_code *code, const struct segment *segment,
                    const Virtprof__Batch *batch)
{
    struct sample_reader reader = {segment, .batch = batch};

    if (code->periods[0].duration >= PERIOD) {
        period_release(&code->periods[1]);
        code->periods[1] = code->periods[0];
        code->periods[0] = (struct guest_code_period){0};
    }
    code->periods[0].duration += (int64_t)MIN(batch->duration_ns, (uint64_t)PERIOD);
    for (size_t count = 0; count < SAMPLE_LIMIT && sample_reader_next(&reader); count++)
        add_sample(&code->periods[0], &reader);
}

bool guest_code_find(const struct guest_code *code, uint64_t address, struct guest_site *site)
{
    const struct kept_site *nearest = NULL;
    uint64_t distance = 0;

    for (uint64_t step = 0; step <= LONGEST_INSTRUCTION; step++) {
        TABLE_EACH (period, code->periods) {
            const struct kept_site *found = map_get(&period->sites, address + step);

            if (found && !agree(nearest ?: found, found))
                return false;
            if (found && !nearest) {
                nearest = found;
                distance = step;
            }
        }
    }
    if (!nearest)
        return false;
    *site = (struct guest_site){
        .frame = {VIRTPROF__MODULE_KIND__MODULE_KIND_FILE, nearest->path, nearest->build_id,
                  nearest->build_id_size, nearest->address - distance,
                  *nearest->function ? nearest->function : NULL,
                  nearest->depth - MIN(distance, nearest->depth),
                  .kind = VIRTPROF__FRAME_KIND__FRAME_KIND_GUEST_USER},
        .process = nearest->process,
        .service = nearest->service,
    };
    return true;
}
