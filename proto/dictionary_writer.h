/*
 * The writing side of a segment's dictionaries, from plain values. Each function returns the
 * number that the stream has for what it added. Texts are copied, and NULL is the empty one.
 *
 * A text or a thread that is added again keeps its number. Frames and stacks are appended as they
 * come, since every source has a cheaper way to know its own again.
 */
#pragma once

#include "proto/segment.h"

struct frame_description {
    Virtprof__ModuleKind module_kind;
    const char *path;
    const uint8_t *build_id;
    size_t build_id_size;

    uint64_t address;
    const char *name; /* raw; NULL if it has none */
    uint64_t depth;   /* without a name: how far into its function it lies, or 0 */

    /* These may be left as zeros. */
    Virtprof__FrameKind kind;
    const char *file;
    uint32_t line;
};

struct thread_description {
    uint32_t pid, tid;
    uint64_t process_start;
    const char *process_name, *thread_name;
    const char *labels; /* a label set */
};

struct dictionary_writer;

struct dictionary_writer *dictionary_writer_new(void);
void dictionary_writer_free(struct dictionary_writer *writer);

/* Past a batch's budget for texts, a new one is sent as empty. */
uint32_t dictionary_add_text(struct dictionary_writer *writer, const char *text);
uint32_t dictionary_add_thread(struct dictionary_writer *writer,
                               const struct thread_description *thread);
uint32_t dictionary_add_frame(struct dictionary_writer *writer,
                              const struct frame_description *frame);
/* The frame may be added later, as long as that is in the same batch. */
uint32_t dictionary_add_stack(struct dictionary_writer *writer, uint32_t frame, uint32_t caller);

/* Whether the additions, with so many frames yet to come, are as many as a batch should carry. */
bool dictionary_has_full_batch(const struct dictionary_writer *writer, size_t frames_to_come);
/* Whether another batch's additions could take a reader over its limit. */
bool dictionary_is_full(const struct dictionary_writer *writer);

/* What has been added. It lasts until dictionary_forget_additions(), which must follow. */
Virtprof__Dictionary *dictionary_additions(struct dictionary_writer *writer);
void dictionary_forget_additions(struct dictionary_writer *writer);
