#include "agent/batch/dictionary.h"

#include "common/hash.h"
#include "common/intern.h"
#include "common/map.h"
#include "proto/segment.h"

#include <string.h>

/* Together these keep a batch inside a frame, and add less than half a segment's limit. */
#define NEW_FRAME_LIMIT 16384
#define NEW_STACK_LIMIT 131072
#define NEW_THREAD_LIMIT 16384
#define NEW_NAME_BYTES_LIMIT (5 * MIB)

/* Keys have no padding, since their bytes are compared. This one stops after the last name. */
struct thread_key {
    uint32_t pid, tid;
    uint64_t start;
    char thread_name[TASK_NAME_SIZE], process_name[PROCESS_NAME_SIZE];
};

/* The key stops where the build ID does. */
struct module_key {
    uint32_t kind, path;
    uint8_t build_id[BUILD_ID_LIMIT];
};

struct additions {
    Virtprof__Dictionary message;
    ARRAY(ProtobufCBinaryData) strings;
    ARRAY(Virtprof__Module *) modules;
    ARRAY(Virtprof__Thread *) threads;
    ARRAY(uint32_t) frame_modules, frame_names;
    ARRAY(uint64_t) frame_addresses, frame_depths;
};

/*
 * A stack is known by a seeded 64-bit hash of its frames, so a sample takes one look-up and not one
 * for each frame. Two of the stacks in a full segment share a hash once in 100 million segments.
 */
struct stack_table {
    struct map numbers;
    ARRAY(uint32_t) frames, caller_steps;   /* by number less STACK_FIRST, as they are sent */
    uint64_t hashes[STACK_DEPTH_LIMIT + 1]; /* of the stack in hand, from each frame outwards */
};

struct dictionary {
    struct intern strings, modules, threads, frames;
    struct stack_table stacks;
    /* How many of each have been sent. */
    uint32_t strings_sent, modules_sent, threads_sent, frames_sent, stacks_sent;
    struct additions additions;
};

struct dictionary *dictionary_new(void)
{
    struct dictionary *dictionary = NEW(struct dictionary);

    intern_add_text(&dictionary->strings, "");
    dictionary->strings_sent = 1;
    return dictionary;
}

static void additions_release(struct additions *additions)
{
    ARRAY_EACH (module, &additions->modules)
        free(*module);
    ARRAY_EACH (thread, &additions->threads)
        free(*thread);
    ARRAY_RELEASE(&additions->strings);
    ARRAY_RELEASE(&additions->modules);
    ARRAY_RELEASE(&additions->threads);
    ARRAY_RELEASE(&additions->frame_modules);
    ARRAY_RELEASE(&additions->frame_addresses);
    ARRAY_RELEASE(&additions->frame_names);
    ARRAY_RELEASE(&additions->frame_depths);
}

static const struct frame *frame_at(const struct dictionary *dictionary, uint32_t number)
{
    return intern_key(&dictionary->frames, number);
}

void dictionary_free(struct dictionary *dictionary)
{
    if (!dictionary)
        return;
    for (uint32_t i = 0; i < dictionary->frames.count; i++)
        module_release(frame_at(dictionary, i)->module);
    intern_release(&dictionary->strings);
    intern_release(&dictionary->modules);
    intern_release(&dictionary->threads);
    intern_release(&dictionary->frames);
    map_release(&dictionary->stacks.numbers);
    ARRAY_RELEASE(&dictionary->stacks.frames);
    ARRAY_RELEASE(&dictionary->stacks.caller_steps);
    additions_release(&dictionary->additions);
    free(dictionary);
}

uint32_t dictionary_thread(struct dictionary *dictionary, const struct thread *thread)
{
    const struct process *process = thread->process;
    size_t name_size = strlen(process->name) + 1;
    struct thread_key key = {.pid = process->pid, .tid = thread->tid, .start = process->start};

    memcpy(key.process_name, process->name, name_size);
    memcpy(key.thread_name, thread->name, strlen(thread->name));
    return intern_add(&dictionary->threads, &key,
                      offsetof(struct thread_key, process_name) + name_size, NULL);
}

static uint32_t number_frame(struct dictionary *dictionary, const struct frame *frame)
{
    bool is_new;
    uint32_t number = intern_add(&dictionary->frames, frame, sizeof(*frame), &is_new);

    if (is_new)
        module_retain(frame->module);
    return number;
}

static void hash_frames(const struct stack *stack, uint64_t *hashes)
{
    hashes[stack->count] = stack->is_complete;
    for (size_t i = stack->count; i-- > 0;)
        hashes[i] = hash_after(hashes[i + 1], &stack->frames[i], sizeof(stack->frames[i]));
}

uint32_t dictionary_stack(struct dictionary *dictionary, const struct stack *stack)
{
    struct stack_table *table = &dictionary->stacks;
    uintptr_t number = 0;
    size_t unknown = 0;

    hash_frames(stack, table->hashes);
    while (unknown < stack->count &&
           !(number = (uintptr_t)map_get(&table->numbers, table->hashes[unknown])))
        unknown++;
    if (!number)
        number = stack->is_complete ? STACK_COMPLETE : STACK_TRUNCATED;
    while (unknown-- > 0) {
        uintptr_t caller = number;

        number = STACK_FIRST + table->frames.count;
        map_put(&table->numbers, table->hashes[unknown], (void *)number);
        ARRAY_PUSH(&table->frames, number_frame(dictionary, &stack->frames[unknown]));
        ARRAY_PUSH(&table->caller_steps, number - caller);
    }
    return number;
}

bool dictionary_has_full_batch(const struct dictionary *dictionary)
{
    return dictionary->frames.count - dictionary->frames_sent >= NEW_FRAME_LIMIT ||
           dictionary->stacks.frames.count - dictionary->stacks_sent >= NEW_STACK_LIMIT ||
           dictionary->threads.count - dictionary->threads_sent >= NEW_THREAD_LIMIT;
}

bool dictionary_is_full(const struct dictionary *dictionary)
{
    /* Each entry takes more room here than it does in a reader. */
    size_t size = intern_memory(&dictionary->strings) + intern_memory(&dictionary->threads) +
                  intern_memory(&dictionary->frames) +
                  dictionary->stacks.numbers.capacity * sizeof(struct map_entry) +
                  dictionary->modules.count * sizeof(struct segment_module);

    return size >= SEGMENT_MEMORY_LIMIT / 2;
}

/* Past the batch's budget, a new text is sent as none. */
static uint32_t number_text(struct dictionary *dictionary, const char *text, size_t *budget)
{
    size_t size = text ? strnlen(text, STRING_SIZE_LIMIT) : 0;
    uint32_t number = size ? intern_find(&dictionary->strings, text, size) : 0;

    if (number != INTERN_NONE)
        return number;
    if (size > *budget)
        return 0;
    *budget -= size;
    return intern_add(&dictionary->strings, text, size, NULL);
}

static void add_threads(struct dictionary *dictionary, size_t *budget)
{
    while (dictionary->threads_sent < dictionary->threads.count) {
        const struct thread_key *key = intern_key(&dictionary->threads, dictionary->threads_sent++);
        Virtprof__Thread *thread = NEW(Virtprof__Thread);

        virtprof__thread__init(thread);
        thread->pid = key->pid;
        thread->tid = key->tid;
        thread->process_start = key->start;
        thread->process_name = number_text(dictionary, key->process_name, budget);
        thread->thread_name = number_text(dictionary, key->thread_name, budget);
        ARRAY_PUSH(&dictionary->additions.threads, thread);
    }
}

static void add_frames(struct dictionary *dictionary, size_t *budget)
{
    struct additions *additions = &dictionary->additions;

    while (dictionary->frames_sent < dictionary->frames.count) {
        struct frame_description frame =
            frame_describe(*frame_at(dictionary, dictionary->frames_sent++));
        struct module_key key = {frame.kind, number_text(dictionary, frame.path, budget), {0}};
        size_t id_size = MIN(frame.build_id_size, sizeof(key.build_id));
        size_t key_size = offsetof(struct module_key, build_id) + id_size;

        if (id_size)
            memcpy(key.build_id, frame.build_id, id_size);
        ARRAY_PUSH(&additions->frame_modules,
                   intern_add(&dictionary->modules, &key, key_size, NULL));
        ARRAY_PUSH(&additions->frame_addresses, frame.address);
        ARRAY_PUSH(&additions->frame_names, number_text(dictionary, frame.name, budget));
        ARRAY_PUSH(&additions->frame_depths, MIN(frame.depth, frame.address));
    }
}

static void add_stacks(struct dictionary *dictionary, Virtprof__Dictionary *message)
{
    const struct stack_table *table = &dictionary->stacks;
    size_t sent = dictionary->stacks_sent;

    if (sent == table->frames.count)
        return;
    message->stack_frames = table->frames.items + sent;
    message->stack_caller_steps = table->caller_steps.items + sent;
    message->n_stack_frames = message->n_stack_caller_steps = table->frames.count - sent;
    dictionary->stacks_sent = table->frames.count;
}

/* These two point into their tables, so they come when nothing more will be added there. */
static void add_modules(struct dictionary *dictionary)
{
    for (; dictionary->modules_sent < dictionary->modules.count; dictionary->modules_sent++) {
        const struct module_key *key = intern_key(&dictionary->modules, dictionary->modules_sent);
        size_t key_size = intern_key_size(&dictionary->modules, dictionary->modules_sent);
        Virtprof__Module *module = NEW(Virtprof__Module);

        virtprof__module__init(module);
        module->kind = key->kind;
        module->path = key->path;
        module->build_id.data = (uint8_t *)key->build_id;
        module->build_id.len = key_size - offsetof(struct module_key, build_id);
        ARRAY_PUSH(&dictionary->additions.modules, module);
    }
}

static void add_strings(struct dictionary *dictionary)
{
    while (dictionary->strings_sent < dictionary->strings.count) {
        uint32_t number = dictionary->strings_sent++;

        ARRAY_PUSH(&dictionary->additions.strings,
                   (ProtobufCBinaryData){intern_key_size(&dictionary->strings, number),
                                         (uint8_t *)intern_key(&dictionary->strings, number)});
    }
}

Virtprof__Dictionary *dictionary_take_additions(struct dictionary *dictionary)
{
    struct additions *additions = &dictionary->additions;
    Virtprof__Dictionary *message = &additions->message;
    size_t budget = NEW_NAME_BYTES_LIMIT;

    additions_release(additions);
    add_threads(dictionary, &budget);
    add_frames(dictionary, &budget);
    add_modules(dictionary);
    add_strings(dictionary);

    virtprof__dictionary__init(message);
    SET_REPEATED(message, strings, &additions->strings);
    SET_REPEATED(message, modules, &additions->modules);
    SET_REPEATED(message, threads, &additions->threads);
    SET_REPEATED(message, frame_modules, &additions->frame_modules);
    SET_REPEATED(message, frame_addresses, &additions->frame_addresses);
    SET_REPEATED(message, frame_names, &additions->frame_names);
    SET_REPEATED(message, frame_depths, &additions->frame_depths);
    add_stacks(dictionary, message);
    return message;
}
