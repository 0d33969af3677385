/* From a Method to its name, file and lines. */
#pragma once

#include "agent/runtime/hotspot/jvm.h"

struct java_method {
    uint32_t name, file;
    struct range bytecode;
    struct cursor lines;
    uint64_t epoch;  /* in which it was last read */
    uint64_t loaded; /* the count of classes before that */
    uint64_t hash;
    int64_t checked_at;
    bool has_run;         /* in that epoch, so it cannot have gone before the next */
    int64_t trusted_from; /* before then, its address may have been another's */
};

/* Finds the JVM's counts of loaded and unloaded classes, if it has them by now. */
void java_find_unloading_counter(struct runtime_process *process);
void java_read_counters(struct runtime_process *process);
/* For each sample. Reads them, unless they have been read since its `time`. */
void java_check_unloading(struct runtime_process *process, int64_t time);

/* What is at that address now, or NULL if that is no method. */
const struct java_method *java_method_at(struct runtime_process *process, uint64_t address);
/* A negative index into the bytecode stands for the method's entry. */
uint32_t java_method_source(struct runtime_process *process, const struct java_method *method,
                            int64_t index);

/* A number in HotSpot's UNSIGNED5 encoding. */
uint32_t java_read_number(const struct jvm *jvm, struct cursor *bytes);
