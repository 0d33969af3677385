/* Frames that are a place in a language's source, numbered so that they fit in a struct frame. */
#pragma once

#include "agent/symbols/module.h"

/* Processes share one, so that a function is the same frame in all. */
struct source_frames;

struct source_position {
    uint32_t kind;       /* a Virtprof__FrameKind */
    uint32_t name, file; /* texts; 0 is the empty one */
    uint32_t line;
};

/* With one reference. Its frames' module holds the table, so that lasts as long as any of them. */
struct source_frames *source_frames_new(struct module_cache *cache);
/* These take NULL. */
struct source_frames *source_frames_retain(struct source_frames *sources);
void source_frames_release(struct source_frames *sources);
size_t source_frames_memory(const struct source_frames *sources);

uint32_t source_frames_add_text(struct source_frames *sources, const char *text);
uint32_t source_frames_add(struct source_frames *sources, struct source_position position);
uint32_t source_frames_without_line(struct source_frames *sources, uint32_t number);
struct frame source_frames_frame(const struct source_frames *sources, uint32_t number);
/* Whether it is in the language, and not the runtime's own or native. */
bool frame_is_in_source(struct frame frame);

/* For module.c. */
void source_frames_describe(const struct source_frames *sources, struct frame_description *frame);
void source_frames_free(struct source_frames *sources);
bool frame_is_java(struct frame frame);
