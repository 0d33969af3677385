#include "proto/dictionary_writer.h"

#include "common/intern.h"
#include "proto/long_name.h"

#include <string.h>

/* Together these keep a batch inside a frame, and add less than half a segment's limit. */
#define NEW_FRAME_LIMIT 16384
#define NEW_STACK_LIMIT 131072
#define NEW_THREAD_LIMIT 16384
#define NEW_TEXT_BYTES_LIMIT (5 * MIB)

/* It has no padding, since its bytes are compared, and it stops where the build ID does. */
struct module_key {
    uint32_t kind, path;
    uint8_t build_id[BUILD_ID_LIMIT];
};

struct additions {
    Virtprof__Dictionary message;
    size_t text_bytes;
    ARRAY(ProtobufCBinaryData) strings;
    ARRAY(Virtprof__Module *) modules;
    ARRAY(Virtprof__Thread *) threads;
    ARRAY(uint32_t) frame_modules, frame_names, frame_files, frame_lines;
    ARRAY(uint64_t) frame_addresses, frame_depths;
    ARRAY(Virtprof__FrameKind) frame_kinds;
    ARRAY(uint32_t) stack_frames, stack_caller_steps;
    bool has_kinds, has_files, has_lines;
};

struct dictionary_writer {
    struct intern strings, modules, threads;
    uint32_t strings_sent, frame_count, stack_count;
    struct buffer thread_key;
    struct additions additions;
};

struct dictionary_writer *dictionary_writer_new(void)
{
    struct dictionary_writer *writer = NEW(struct dictionary_writer);

    intern_add_text(&writer->strings, "");
    writer->strings_sent = 1;
    writer->stack_count = STACK_FIRST;
    return writer;
}

void dictionary_forget_additions(struct dictionary_writer *writer)
{
    struct additions *additions = &writer->additions;

    ARRAY_EACH (module, &additions->modules) {
        free((*module)->build_id.data);
        free(*module);
    }
    ARRAY_EACH (thread, &additions->threads)
        free(*thread);
    free(additions->strings.items);
    free(additions->modules.items);
    free(additions->threads.items);
    free(additions->frame_modules.items);
    free(additions->frame_addresses.items);
    free(additions->frame_names.items);
    free(additions->frame_depths.items);
    free(additions->frame_kinds.items);
    free(additions->frame_files.items);
    free(additions->frame_lines.items);
    free(additions->stack_frames.items);
    free(additions->stack_caller_steps.items);
    *additions = (struct additions){0};
    writer->strings_sent = writer->strings.count;
}

void dictionary_writer_free(struct dictionary_writer *writer)
{
    if (!writer)
        return;
    dictionary_forget_additions(writer);
    intern_release(&writer->strings);
    intern_release(&writer->modules);
    intern_release(&writer->threads);
    buffer_release(&writer->thread_key);
    free(writer);
}

uint32_t dictionary_add_text(struct dictionary_writer *writer, const char *text)
{
    size_t size = text ? strnlen(text, STRING_SIZE_LIMIT) : 0;
    uint32_t number = size ? intern_find(&writer->strings, text, size) : 0;

    if (number != INTERN_NONE)
        return number;
    if (writer->additions.text_bytes + size > NEW_TEXT_BYTES_LIMIT)
        return 0;
    writer->additions.text_bytes += size;
    return intern_add(&writer->strings, text, size, NULL);
}

/* This is done for each sample, so all that describes the thread is looked up at once. */
uint32_t dictionary_add_thread(struct dictionary_writer *writer,
                               const struct thread_description *thread)
{
    const char *texts[] = {thread->process_name, thread->thread_name, thread->labels};
    uint64_t ids[] = {(uint64_t)thread->pid << 32 | thread->tid, thread->process_start};
    struct buffer *key = &writer->thread_key;
    bool is_new;

    key->size = 0;
    buffer_append(key, ids, sizeof(ids));
    TABLE_EACH (text, texts)
        buffer_append(key, *text ?: "", strlen(*text ?: "") + 1);

    uint32_t number = intern_add(&writer->threads, key->bytes, key->size, &is_new);

    if (!is_new)
        return number;

    Virtprof__Thread *sent = NEW(Virtprof__Thread);

    virtprof__thread__init(sent);
    sent->pid = thread->pid;
    sent->tid = thread->tid;
    sent->process_start = thread->process_start;
    sent->process_name = dictionary_add_text(writer, thread->process_name);
    sent->thread_name = dictionary_add_text(writer, thread->thread_name);
    sent->labels = dictionary_add_text(writer, thread->labels);
    ARRAY_PUSH(&writer->additions.threads, sent);
    return number;
}

static uint32_t add_module(struct dictionary_writer *writer, const struct frame_description *frame)
{
    struct module_key key = {frame->module_kind, dictionary_add_text(writer, frame->path), {0}};
    size_t id_size = MIN(frame->build_id_size, sizeof(key.build_id));
    bool is_new;

    if (id_size)
        memcpy(key.build_id, frame->build_id, id_size);

    uint32_t number = intern_add(&writer->modules, &key,
                                 offsetof(struct module_key, build_id) + id_size, &is_new);

    if (!is_new)
        return number;

    Virtprof__Module *sent = NEW(Virtprof__Module);

    virtprof__module__init(sent);
    sent->kind = key.kind;
    sent->path = key.path;
    sent->build_id = (ProtobufCBinaryData){id_size, duplicate(key.build_id, id_size)};
    ARRAY_PUSH(&writer->additions.modules, sent);
    return number;
}

uint32_t dictionary_add_frame(struct dictionary_writer *writer,
                              const struct frame_description *frame)
{
    struct additions *additions = &writer->additions;
    AUTO_FREE char *packed_name = long_name_pack(frame->name);

    ARRAY_PUSH(&additions->frame_modules, add_module(writer, frame));
    ARRAY_PUSH(&additions->frame_addresses, frame->address);
    ARRAY_PUSH(&additions->frame_names, dictionary_add_text(writer, packed_name ?: frame->name));
    ARRAY_PUSH(&additions->frame_depths, MIN(frame->depth, frame->address));
    ARRAY_PUSH(&additions->frame_kinds, frame->kind);
    ARRAY_PUSH(&additions->frame_files, dictionary_add_text(writer, frame->file));
    ARRAY_PUSH(&additions->frame_lines, frame->line);
    additions->has_kinds |= frame->kind != 0;
    additions->has_files |= frame->file != NULL;
    additions->has_lines |= frame->line != 0;
    return writer->frame_count++;
}

uint32_t dictionary_add_stack(struct dictionary_writer *writer, uint32_t frame, uint32_t caller)
{
    ARRAY_PUSH(&writer->additions.stack_frames, frame);
    ARRAY_PUSH(&writer->additions.stack_caller_steps, writer->stack_count - caller);
    return writer->stack_count++;
}

bool dictionary_has_full_batch(const struct dictionary_writer *writer, size_t frames_to_come)
{
    const struct additions *additions = &writer->additions;

    return additions->frame_modules.count + frames_to_come >= NEW_FRAME_LIMIT ||
           additions->stack_frames.count >= NEW_STACK_LIMIT ||
           additions->threads.count >= NEW_THREAD_LIMIT;
}

bool dictionary_is_full(const struct dictionary_writer *writer)
{
    /* A text or a thread takes more room here than it does in a reader. */
    size_t size = intern_memory(&writer->strings) + intern_memory(&writer->threads) +
                  writer->modules.count * sizeof(struct segment_module) +
                  writer->frame_count * sizeof(struct segment_frame) +
                  writer->stack_count * sizeof(struct segment_stack);

    return size >= SEGMENT_MEMORY_LIMIT / 2;
}

Virtprof__Dictionary *dictionary_additions(struct dictionary_writer *writer)
{
    struct additions *additions = &writer->additions;
    Virtprof__Dictionary *message = &additions->message;

    /* These point into the table, so they come when nothing more will be added there. */
    for (uint32_t i = writer->strings_sent; i < writer->strings.count; i++)
        ARRAY_PUSH(&additions->strings,
                   (ProtobufCBinaryData){intern_key_size(&writer->strings, i),
                                         (uint8_t *)intern_key(&writer->strings, i)});
    virtprof__dictionary__init(message);
    SET_REPEATED(message, strings, &additions->strings);
    SET_REPEATED(message, modules, &additions->modules);
    SET_REPEATED(message, threads, &additions->threads);
    SET_REPEATED(message, frame_modules, &additions->frame_modules);
    SET_REPEATED(message, frame_addresses, &additions->frame_addresses);
    SET_REPEATED(message, frame_names, &additions->frame_names);
    SET_REPEATED(message, frame_depths, &additions->frame_depths);
    SET_REPEATED(message, stack_frames, &additions->stack_frames);
    SET_REPEATED(message, stack_caller_steps, &additions->stack_caller_steps);
    if (additions->has_kinds)
        SET_REPEATED(message, frame_kinds, &additions->frame_kinds);
    if (additions->has_files)
        SET_REPEATED(message, frame_files, &additions->frame_files);
    if (additions->has_lines)
        SET_REPEATED(message, frame_lines, &additions->frame_lines);
    return message;
}
