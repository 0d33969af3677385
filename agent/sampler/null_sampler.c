/* Takes no samples. A dump falls back to it, since sleeping threads can be read without perf. */
#include "agent/sampler/sampler.h"

static struct sampler *null_open(UNUSED const struct sampler_setting *setting,
                                 UNUSED struct error *error)
{
    struct sampler *sampler = NEW(struct sampler);

    *sampler = (struct sampler){.operations = &null_sampler, .fd = -1, .is_user_only = true};
    return sampler;
}

static void null_free(struct sampler *sampler)
{
    free(sampler);
}

static bool null_attach(UNUSED struct sampler *sampler, UNUSED pid_t pid, UNUSED bool is_born,
                        UNUSED struct error *error)
{
    return true;
}

static void null_detach(UNUSED struct sampler *sampler, UNUSED pid_t pid)
{
}

static void null_drain(UNUSED struct sampler *sampler, UNUSED int64_t time)
{
}

const struct sampler_operations null_sampler = {
    .open = null_open,
    .free = null_free,
    .attach = null_attach,
    .detach = null_detach,
    .drain = null_drain,
};
