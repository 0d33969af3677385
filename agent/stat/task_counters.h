/*
 * One row of the result: a process with its threads, and the descendants that have no row of
 * their own. Counters are opened on the threads that exist, and the kernel hands them on to those
 * that come later.
 */
#pragma once

#include "agent/stat/counts.h"

struct family;

/*
 * `owners` maps each known process to its family, and is shared so that none is in two.
 * NULL if the process has gone.
 */
struct family *family_new(pid_t pid, const struct plan *plan, struct map *owners);
void family_free(struct family *family);

pid_t family_pid(const struct family *family);
/* Takes in a descendant, so that it stays known if its parent ends. */
void family_adopt(struct family *family, pid_t pid);
/* Forgets the members that have gone. Returns whether any is still running. */
bool family_prune(struct family *family);

/*
 * Opens the counters, in place of any that are open; what those counted is kept. With `at_exec`
 * they start when the process runs its program. Returns 0 or an errno.
 */
int family_attach(struct family *family, bool at_exec);
bool family_is_attached(const struct family *family);

/* For events that come from /proc. */
void family_poll(struct family *family);
struct accounting *family_accounting(struct family *family);

void family_read(struct family *family, struct tally_row *row);
