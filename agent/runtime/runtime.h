/*
 * A language runtime whose frames can be named from outside. Each is a folder here, and a row of
 * the table in runtime.c. The target is only read, and nothing that is read can be trusted.
 *
 * A runtime keeps its frames on the C stack, and has `step`; or on its heap, and has `describe`.
 * One of the second kind has `step` too if it has a JIT, only to get past that code.
 */
#pragma once

#include "agent/elf/address_range.h"
#include "agent/elf/image.h"
#include "agent/runtime/stopped_capture.h"
#include "agent/symbols/source_frames.h"
#include "agent/unwind/rule.h"
#include "common/buffer.h"
#include "common/cursor.h"
#include "common/map.h"

#define RUNTIME_NAME_LIMIT 1024 /* bytes of a function's or a file's */
#define NO_SOURCE UINT32_MAX

/* How a runtime gets at its process. */
struct target_access {
    memory_reader *read;
    /* In the runtime's own file; 0 if it has none. Only with `may_be_local` is it slow. */
    uint64_t (*find_symbol)(void *context, const char *name, bool may_be_local);
    bool (*is_generated_code)(void *context, uint64_t address);
    /* Where these bytes first occur in the data of that file, or 0. It reads all of that. */
    uint64_t (*find_text)(void *context, const char *text);
    /* A file that starts with `magic`, as the process sees it; or NULL. The caller frees it. */
    struct image *(*open_debug_file)(void *context, const char *path, const char *magic);
    void *context;
};

/* A runtime in one process. */
struct runtime_process {
    const struct runtime *runtime;
    struct target_access target;
    void *state; /* the runtime's own, which starts as zeros */
    char version[64];
    struct capture_settings capture;
    /* Any address in the interpreter's function, for a runtime in which that may have no name. */
    uint64_t interpreter_address;
    struct range interpreter; /* in the file, once that has been looked up */
    bool has_lost_name;       /* in this stack, because the process had moved on */

    /* What has been read. All of it may be dropped between two stacks. */
    struct source_frames *sources;
    struct map cache;
    ARRAY(void *) blocks;
    ARRAY(struct image *) files;
    size_t block_left, memory;
    size_t loaded; /* bytes, for this stack */
};

enum attachment {
    ATTACH_LATER,  /* it is still starting */
    ATTACH_PARTLY, /* frames can be read, and a later try may add more */
    ATTACH_DONE,
    ATTACH_UNKNOWN_VERSION,
};

/* What a function in the runtime's own file is for. */
enum native_role {
    ROLE_OWN, /* part of the frame that it works for */
    ROLE_INTERPRETER,
    ROLE_LIBRARY, /* it only shares the file */
    ROLE_COLLECTOR,
    ROLE_COMPILER,
};

/* The first pattern of a table that fits a raw name gives its role. A NULL pattern ends it. */
struct role_pattern {
    const char *pattern;
    enum native_role role;
};

#define STEP_FRAME_LIMIT 64 /* with those that were inlined */

struct caller_state {
    uint64_t ip, sp, fp;
    bool was_interrupted; /* so `ip` is no return address */
};

struct runtime_step {
    const struct frame_state *state;
    bool is_call;      /* the IP is a return address */
    bool is_generated; /* and otherwise it is in the runtime's file, where no table covers it */
    bool is_shared;    /* it is in anonymous memory that other processes may map too */
    bool is_asleep;    /* the thread is still in this frame, and `time` is now */
    int64_t time;      /* of the sample */

    /* The result. In a file, the native frame comes before these. */
    uint32_t sources[STEP_FRAME_LIMIT];
    size_t count;
    struct caller_state caller;
};

enum step_outcome {
    STEP_NOT_OURS,
    STEP_TO_CALLER,
    STEP_TO_NOWHERE,
};

struct runtime {
    const char *name, *language; /* "HotSpot" and "Java" */
    const char *versions;        /* that it knows, for people */
    const char *symbol;          /* that its file exports */
    Virtprof__FrameKind kind;
    size_t state_size;
    bool has_own_file_format; /* code in a file that is not ELF counts as generated */
    bool has_shared_code;     /* only then is a step told `is_shared` */
    bool attaches_early;      /* as samples from before that may lose their names */
    const struct role_pattern *function_roles, *thread_roles; /* the second may be NULL */

    enum attachment (*attach)(struct runtime_process *process);

    enum step_outcome (*step)(struct runtime_process *process, struct runtime_step *step);

    /* NO_SOURCE for a frame that the language does not show. `context` has the last of each slot.
     */
    uint32_t (*describe)(struct runtime_process *process, struct capture_record record,
                         const struct capture_record *context);
    /* For a thread that sleeps, of which only the stack pointer is told; or 0. It may be NULL. */
    uint64_t (*find_thread_pointer)(struct runtime_process *process, uint64_t sp, bool is_main);
};

#define RUNTIME_COUNT 6

extern const struct runtime *const runtimes[RUNTIME_COUNT];
extern const struct runtime cpython_runtime, hotspot_runtime, v8_runtime, dotnet_runtime,
    php_runtime, ruby_runtime;

/* Takes a reference to `sources`. */
void runtime_process_start(struct runtime_process *process, const struct runtime *runtime,
                           struct target_access target, struct source_frames *sources);
/* Drops the cache, and goes on with these sources. */
void runtime_process_forget(struct runtime_process *process, struct source_frames *sources);
void runtime_process_release(struct runtime_process *process);

/* Whether the record is a context, which then takes its slot. */
static inline bool runtime_take_context(struct capture_record context[static CONTEXT_SLOTS],
                                        struct capture_record record)
{
    uint32_t slot = RECORD_CONTEXT(0) - record.position;

    if (slot < CONTEXT_SLOTS)
        context[slot] = record;
    return slot < CONTEXT_SLOTS;
}

/* For the runtimes. Those that read give 0, or a failed cursor, if they cannot. */

bool runtime_read(struct runtime_process *process, uint64_t address, void *into, size_t size);
uint64_t runtime_number(struct runtime_process *process, uint64_t address, size_t size);
#define runtime_word(process, address) runtime_number(process, address, sizeof(uint64_t))
/* Replaces the contents of `room`. More than a mebibyte is refused, and so is too much for one
 * stack. */
struct cursor runtime_load(struct runtime_process *process, uint64_t address, uint64_t size,
                           struct buffer *room);
/* A C string, cut to fit. */
void runtime_read_text(struct runtime_process *process, uint64_t address, char *text, size_t size);
uint64_t runtime_symbol(struct runtime_process *process, const char *name);
/* What a capture would give that object now. */
uint64_t runtime_cookie(struct runtime_process *process, uint64_t object);

/* A key for the cache. `table` keeps a runtime's kinds of entry apart. */
uint64_t runtime_key(unsigned table, uint64_t first, uint64_t second);
/* Zeros that last as long as the cache. */
void *runtime_allocate(struct runtime_process *process, size_t size);
/* A copy of the cursor's bytes that lasts as long. */
struct cursor runtime_keep(struct runtime_process *process, struct cursor bytes);
/* Frees `file`, which may be NULL, with the cache. Returns it. */
struct image *runtime_keep_file(struct runtime_process *process, struct image *file);
/* As runtime_allocate(), and puts them in the cache in place of what the key had. */
void *runtime_add_entry(struct runtime_process *process, uint64_t key, size_t size);

/* `name` and `file` are numbers from source_frames_add_text(). */
uint32_t runtime_source(struct runtime_process *process, uint32_t name, uint32_t file,
                        uint32_t line);
/* A frame of the language that has no name, or only one that may be stale. */
uint32_t runtime_unknown_source(struct runtime_process *process);
/* A stub or builtin of the runtime's own. */
uint32_t runtime_own_source(struct runtime_process *process, const char *name);
/* Appends `count` characters of `width` bytes each, as UTF-8. UTF-16's pairs are joined. */
void runtime_append_characters(struct buffer *text, struct cursor characters, size_t width);

/* Of a frame of `size` bytes that ends in the caller's frame pointer and the return address. */
static inline struct rule rule_of_size(int32_t size)
{
    return (struct rule){RULE_OFFSETS, REGISTER_SP, true, size, -8, -16};
}

/* Fills the step's caller, unless that takes a register or a part of the stack that it lacks. */
bool runtime_step_by_rule(struct runtime_step *step, struct rule rule);
/* 0 if the step lacks it. */
uint64_t runtime_step_register(const struct runtime_step *step, uint8_t number);
uint64_t runtime_step_word(const struct runtime_step *step, uint64_t address);
void runtime_step_add(struct runtime_step *step, uint32_t source);
/* Whether the instruction before `address` is a call, of the forms that JITs make. */
bool runtime_follows_call(struct runtime_process *process, uint64_t address);
