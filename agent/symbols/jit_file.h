/*
 * Follows a perf map or a jitdump file as it grows. Only an index of it is held; a function's name,
 * lines and unwind table are read when a sample hits it.
 */
#pragma once

#include "agent/symbols/jit_format.h"
#include "agent/symbols/mapping.h"

#define JIT_PLACE_BITS 40

struct jit_file;

/* A function is known by the place of its record, which no other ever has. */
struct jit_hit {
    uint64_t place;
    uint64_t depth; /* of the address in the function */
    int64_t since;  /* before this, other code may have been at the address */
    uint32_t name_hash;
};

/* These read nothing yet. A JIT maps its jitdump file, so that profilers hear of it. */
struct jit_file *jit_file_of_perf_map(const struct process_view *process);
/* It has none of the places of `replaced`, which may be NULL. */
struct jit_file *jit_file_of_jitdump(const struct process_view *process,
                                     const struct mapping *mapping,
                                     const struct jit_file *replaced);
bool jit_file_is_mapped_by(const struct jit_file *file, const struct mapping *mapping);
/* All that follow take NULL. */
void jit_file_free(struct jit_file *file);
DEFINE_AUTO(jit_file)

/* From now on the PID may be another process's. */
void jit_file_outlive_process(struct jit_file *file);
/* Renews how much may be read, and has the next search look for the file afresh. */
void jit_file_end_batch(struct jit_file *file);
/* Reads what has happened by `time` from a file that is open already, which it takes. */
void jit_file_read(struct jit_file *file, struct target_file opened, int64_t time);

/* The latest function at the address, as of `time`. Times should come in order. */
bool jit_file_find(struct jit_file *file, uint64_t address, int64_t time, struct jit_hit *hit);
/* NULL if the file no longer has it. It lasts until the next call. */
const struct jit_function *jit_file_function(struct jit_file *file, uint64_t place);

/* Samples up to this time need not search it, since it is not there. */
int64_t jit_file_absent_until(const struct jit_file *file);
/* It grows with each record that is read. */
uint64_t jit_file_record_count(const struct jit_file *file);
bool jit_file_is_pythons(const struct jit_file *file);
