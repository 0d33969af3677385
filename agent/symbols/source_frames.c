#include "agent/symbols/source_frames.h"

#include "agent/symbols/module_internal.h"
#include "common/intern.h"
#include "proto/frame_kind.h"

struct source_frames {
    struct module *module;
    struct intern texts, positions;
};

struct source_frames *source_frames_new(struct module_cache *cache)
{
    struct source_frames *sources = NEW(struct source_frames);

    sources->module = module_of_sources(cache, sources);
    intern_add_text(&sources->texts, "");
    return sources;
}

void source_frames_free(struct source_frames *sources)
{
    if (!sources)
        return;
    intern_release(&sources->texts);
    intern_release(&sources->positions);
    free(sources);
}

struct source_frames *source_frames_retain(struct source_frames *sources)
{
    if (sources)
        module_retain(sources->module);
    return sources;
}

void source_frames_release(struct source_frames *sources)
{
    if (sources)
        module_release(sources->module);
}

size_t source_frames_memory(const struct source_frames *sources)
{
    return intern_memory(&sources->texts) + intern_memory(&sources->positions);
}

uint32_t source_frames_add_text(struct source_frames *sources, const char *text)
{
    return intern_add_text(&sources->texts, text);
}

uint32_t source_frames_add(struct source_frames *sources, struct source_position position)
{
    return intern_add(&sources->positions, &position, sizeof(position), NULL);
}

struct frame source_frames_frame(const struct source_frames *sources, uint32_t number)
{
    return (struct frame){sources->module, number};
}

static const struct source_position *position_of(const struct source_frames *sources,
                                                 uint64_t number)
{
    return intern_key(&sources->positions, (uint32_t)number);
}

uint32_t source_frames_without_line(struct source_frames *sources, uint32_t number)
{
    struct source_position position = *position_of(sources, number);

    position.line = 0;
    return source_frames_add(sources, position);
}

bool frame_is_in_source(struct frame frame)
{
    return frame.module->sources && position_of(frame.module->sources, frame.address)->kind !=
                                        VIRTPROF__FRAME_KIND__FRAME_KIND_RUNTIME;
}

/* Reports tell functions apart by their module, so a function's is its source file. */
void source_frames_describe(const struct source_frames *sources, struct frame_description *frame)
{
    const struct source_position *position = position_of(sources, frame->address);

    frame->address = 0;
    frame->kind = position->kind;
    frame->name = intern_key(&sources->texts, position->name);
    frame->file = position->file ? intern_key(&sources->texts, position->file) : NULL;
    frame->line = position->line;
    frame->path = frame->file ?: frame_kind_of(position->kind, frame->module_kind)->module;
}

bool frame_is_java(struct frame frame)
{
    return frame.module->sources && position_of(frame.module->sources, frame.address)->kind ==
                                        VIRTPROF__FRAME_KIND__FRAME_KIND_JAVA;
}
