/*
 * A thread's own timer serves badly in two cases. In a guest, it costs exits to the hypervisor at
 * every context switch. And each new thread or child starts with a whole period to go. So the
 * events of a thread that switches or forks constantly are on only in short windows, at random
 * times and at a higher rate, and their samples are weighed to match.
 */
#pragma once

#include "agent/batch/design_effect.h"
#include "agent/target/process_table.h"

struct duty_cycle;

/* `period` is that of the other threads. NULL if it is so short that windows would gain nothing. */
struct duty_cycle *duty_cycle_new(const struct process_table *processes, int64_t period,
                                  bool is_guest);
void duty_cycle_free(struct duty_cycle *cycle);
void duty_cycle_set_period(struct duty_cycle *cycle, int64_t period);
int64_t duty_cycle_window_period(const struct duty_cycle *cycle);

/* These three take NULL. */
bool duty_cycle_has_thread(const struct duty_cycle *cycle, pid_t tid);
/* What a sample of this event stands for, in samples of the usual period. */
double duty_cycle_weigh(const struct duty_cycle *cycle, uint64_t event_id, bool is_threads_first);
void duty_cycle_forget_event(struct duty_cycle *cycle, int event);
/* Takes over the switching of an event of such a thread. `always_on` is on the same CPU. */
void duty_cycle_add_event(struct duty_cycle *cycle, pid_t tid, int event, int always_on);

/* Whether the threads that need windows have changed, so that all events must be opened anew. */
bool duty_cycle_choose_threads(struct duty_cycle *cycle);
/*
 * Opens a window if one is due, and waits for its end. The last one's samples must have been taken.
 * Returns when the next is due.
 */
int64_t duty_cycle_run(struct duty_cycle *cycle, struct design_effect *effect);
