/* A process's labels or a sample's attributes, as one text with a line of KEY=VALUE for each. */
#pragma once

#include "common/buffer.h"

/* Of a process. The domain and the role come last in a set. */
#define LABEL_USER "user"
#define LABEL_UNIT "unit"
#define LABEL_CONTAINER "container"
#define LABEL_CONTAINER_ID "container_id"
#define LABEL_POD "pod" /* NAMESPACE/NAME */
#define LABEL_CGROUP "cgroup"
#define LABEL_DOMAIN "domain" /* that it is the VMM of, or works for */
#define LABEL_ROLE "role"
#define LABEL_VCPU "vcpu" /* of a thread alone */

/* Of a wait. virtprof.proto says what they hold. */
#define ATTRIBUTE_FUTEX "futex"
#define ATTRIBUTE_LOCKED_FILE "locked_file"
#define ATTRIBUTE_WAIT "wait"
#define ATTRIBUTE_WAKER "waker"
#define ATTRIBUTE_WAKER_PROCESS "waker_process"
#define ATTRIBUTE_WAKER_TID "waker_tid"
#define ATTRIBUTE_WAKER_STACK "waker_stack"
#define ATTRIBUTE_STATE "state"
#define ATTRIBUTE_HOLDER "holder"
#define ATTRIBUTE_WAKER_WAITS "waker_waits" /* on that futex too; in thinned hours, for its TID */

/* Of a VM exit. */
#define ATTRIBUTE_REASON "reason"
#define ATTRIBUTE_OPERAND "operand"
#define ATTRIBUTE_GUEST_PROCESS "guest_process"
#define ATTRIBUTE_GUEST_SERVICE "guest_service"
#define ATTRIBUTE_BIAS "bias" /* of a sample that the host will name its exits by */

#define WAKER_TIMER "[timer]"
#define WAKER_INTERRUPT "[interrupt]"

/* A line feed in the value becomes a space. */
void label_set_add(struct buffer *set, const char *key, const char *value);
/* NULL if the set has no such key. The caller frees it. */
char *label_set_find(const char *set, const char *key);

/*
 * A stack is a value as its frames from the outermost in, with semicolons between them. This gives
 * one: PLACE`NAME, where the place is the source file's name or else the module's. The caller frees
 * it.
 */
char *label_frame(const char *path, const char *name);

/* What a process with these labels and this name is known as. The caller frees it. */
char *label_service(const char *set, const char *name);

/* What a user may type for each of these, as a target or as a filter. Patterns are the shell's. */

/* Its name, or the start of its id. */
bool label_matches_container(const char *pattern, const char *name, const char *id);
/* With or without the namespace. */
bool label_matches_pod(const char *pattern, const char *pod);
