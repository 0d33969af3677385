#include "report/analysis/wait_site.h"

#include "common/text.h"
#include "proto/label_set.h"
#include "report/symbolize/demangle.h"

#include <fnmatch.h>
#include <string.h>

#define FRAME_LIMIT 64
#define LIBRARY WAIT_OTHER /* no part of the program, and says nothing of the wait */

const char *const wait_kind_names[WAIT_KINDS] = {
    [WAIT_OTHER] = "wait",
    [WAIT_MUTEX] = "mutex",
    [WAIT_QUEUED_LOCK] = "lock",
    [WAIT_FILE_LOCK] = "file lock",
    [WAIT_KERNEL_LOCK] = "kernel lock",
    [WAIT_GIL] = "GIL",
    [WAIT_FUTEX] = "futex",
    [WAIT_CONDITION] = "condition",
    [WAIT_POLL] = "I/O",
    [WAIT_QUEUE] = "queue",
    [WAIT_SLEEP] = "sleep",
    [WAIT_DISK] = "disk",
};

#define KERNEL "\\[kernel]`"
#define NATIVE "!(*.py|*.js|*.java|*.php|*.rb|*.cs)`"
#define RUBY "*.rb|*.ru|\\[ruby]|<internal:*>"
#define THREADING "*`System.Threading."
#define CONCURRENT "*`java.util.concurrent."

/* The first that fits a frame counts. A frame that fits none is the program's own. */
static const struct frame_rule {
    const char *pattern;
    enum wait_kind kind;
} rules[] = {
    {KERNEL "@(*sys_flock|fcntl_setlk*|locks_lock_inode_wait)", WAIT_FILE_LOCK},
    {KERNEL "@(rwsem_down_*|__mutex_lock*|percpu_rwsem_wait)", WAIT_KERNEL_LOCK},
    {KERNEL "@(io_schedule*|folio_wait_*|wait_on_page_*|jbd2_*|*fsync*|balance_dirty_pages*)",
     WAIT_DISK},
    {KERNEL "@(do_futex|*sys_futex|futex_wait*)", WAIT_FUTEX},
    {KERNEL "@(ep_poll|do_epoll_wait|do_sys_poll|*_select|*pipe_read|*pipe_write|sock_*|*_accept*)",
     WAIT_POLL},
    {KERNEL "@(*nanosleep*|do_wait|*sigtimedwait|*sigsuspend|*sys_pause|do_signal_stop)",
     WAIT_SLEEP},
    {KERNEL "@(worker_thread|smpboot_thread_fn|rescuer_thread)", WAIT_QUEUE},
    {KERNEL "*", LIBRARY},

    {NATIVE "*(_)?(GI_*(_))@(pthread_mutex_*lock*|pthread_rwlock_*[dr]lock*|lll_lock_wait*)",
     WAIT_MUTEX},
    {NATIVE "*(_)?(GI_*(_))@(pthread_cond_*wait*|pthread_barrier_wait)", WAIT_CONDITION},
    {NATIVE "*(_)?(GI_*(_))@(?(new_)sem_*wait*)", WAIT_FUTEX},
    {NATIVE "*(_)?(GI_*(_))@(pthread_*join*|?(clock_)nanosleep*|?(u)sleep|wait[4p]*|sig*wait*)",
     WAIT_SLEEP},
    {NATIVE "*(_)?(GI_*(_))@(epoll_?(p)wait*|?(p)poll|?(p)select|read|recv*|accept?(4))",
     WAIT_POLL},
    {NATIVE "@(flock|lockf?(64))", WAIT_FILE_LOCK},
    {"@(libc[.-]*|libpthread[.-]*|ld-*|libstdc++*|libc++*|libgcc_s*|\\[vdso])`*", LIBRARY},
    {NATIVE "@(__*|_start|start_thread|clone?(3)|syscall|pthread_*|sem_*|fcntl?(64)|write|kill)",
     LIBRARY},
    {"@(libjvm.so|libjava.so|libnio.so|libjli.so|libpython*|python[23]*|node|libnode*)`*", LIBRARY},
    {"@(libruby*|ruby*([0-9.])|php*([0-9.])|php-fpm*|libphp*|libcoreclr.so|libSystem.*)`*",
     LIBRARY},
    {"@(libuv*|libevent*|libssl*|libcrypto*|libglib*|*.cpython-*)`*", LIBRARY},
    {"@(libgomp*|libomp*|libtbb*)`*", WAIT_QUEUE},

    {"*`@(std::*[mM]utex*lock*|absl::*Mutex::*Lock*|parking_lot::*lock*_slow*)", WAIT_MUTEX},
    {"*`@(std::sync::mp[sm]c::*|tokio::runtime::*park*|rayon_core::sleep::*)", WAIT_QUEUE},
    {"*`@(std::*|absl::*|parking_lot*::*|core::*)", LIBRARY},
    {"*`runtime.@(lock2|lock)", WAIT_MUTEX},
    {"*`runtime.@(note*sleep*|stopm|findRunnable|findrunnable|sysmon)", WAIT_QUEUE},
    {"*`@(runtime|syscall|internal/*|runtime/*).*", LIBRARY},

    /* PostgreSQL */
    {"*`@(ProcSleep|WaitOnLock|LockAcquire*|LWLockAcquire*|LWLockWaitForVar|s_lock)",
     WAIT_QUEUED_LOCK},
    {"*`@(WaitEventSetWait*|WaitLatch*|PGSemaphore*|pg_usleep|ConditionVariable*)", LIBRARY},
    {"*`@(SetLatch|ProcWakeup|ProcLockWakeup|LWLockRelease|LWLockWakeup)", LIBRARY},

    {CONCURRENT "@(locks.*Lock?($*).*[lL]ock*|Semaphore.*cquire*)", WAIT_QUEUED_LOCK},
    {CONCURRENT "@(*Queue.take|*Queue.poll|*Executor.getTask|ForkJoinPool.awaitWork)", WAIT_QUEUE},
    {"*`java.lang.@(ref.*|Thread.join)", WAIT_QUEUE},
    {"*`java.lang.Thread.sleep*", WAIT_SLEEP},
    {"*`@(java.lang.Object.wait*|*.Unsafe.park|*$ConditionObject.await*)", WAIT_CONDITION},
    {"*`@(java|javax|jdk|sun).*", LIBRARY},

    {"threading.py`?(*Semaphore.)acquire", WAIT_QUEUED_LOCK},
    {"@(queue.py`*|thread.py`_worker|threading.py`?(*.)@(join|_wait_for_tstate_lock))", WAIT_QUEUE},
    {"threading.py`?(*.)wait?(_for)", WAIT_CONDITION},
    {"@(threading|selectors|socket|ssl|subprocess|contextlib|base_events|events|runners).py`*",
     LIBRARY},

    {"*`@(Thread::Mutex|Monitor)#@(lock|*enter|*synchronize)", WAIT_QUEUED_LOCK},
    {"*`@(Thread::?(Sized)Queue#*|Thread#join|Thread#value)", WAIT_QUEUE},
    {"*`@(Thread::Mutex#sleep|Thread::ConditionVariable#wait|Monitor#wait*)", WAIT_CONDITION},
    {"*`Ractor?(::Port)[#.]@(receive*|recv|take|yield|select|join|value)", WAIT_QUEUE},
    {"\\[ruby]`@(Kernel[#.]@(sleep|system)|Process?(::Status).wait*|Thread.stop)", WAIT_SLEEP},
    {"\\[ruby]`@(IO|Kernel)[#.]select", WAIT_POLL},
    {"@(\\[ruby]|<internal:*>|monitor.@(rb|so)|\\[php])`*", LIBRARY},

    {THREADING "@(Monitor|Lock|ReaderWriterLockSlim).*Enter*", WAIT_QUEUED_LOCK},
    {THREADING "@(LowLevelLifoSemaphore.*|*.GateThread.*|TimerQueue.*|Thread.Join*)", WAIT_QUEUE},
    {THREADING "Thread.Sleep*", WAIT_SLEEP},
    {"*`@(System|Interop).*", LIBRARY},
};

static const char *frame_text(struct profile *profile, const char *place, const char *name)
{
    AUTO_FREE char *frame = label_frame(place, name);

    return profile_text(profile, frame);
}

string_list wait_frames_of_stack(struct profile *profile, uint32_t stack)
{
    string_list frames = {0};

    for (; stack >= STACK_FIRST && frames.count < FRAME_LIMIT;
         stack = profile->stacks.items[stack].caller) {
        struct profile_frame frame = *profile_frame_of(profile, stack);
        struct profile_function function = profile->functions.items[frame.function];
        const char *place = function.kind->is_kernel              ? "[kernel]"
                            : function.kind->module && frame.file ? frame.file
                                                                  : function.module_name;

        ARRAY_PUSH(&frames,
                   frame_text(profile, place, profile_function_name(profile, frame.function)));
    }
    return frames;
}

string_list wait_frames_of_text(struct profile *profile, const char *folded)
{
    AUTO_FREE char *copy = text_format(";%s", folded);
    string_list frames = {0};

    for (char *frame; *folded && frames.count < FRAME_LIMIT && (frame = strrchr(copy, ';'));
         *frame = '\0') {
        char *name = frame + 1;
        const char *place = strsep(&name, "`");
        AUTO_FREE char *demangled = name ? demangle(name) : NULL;

        ARRAY_PUSH(&frames, frame_text(profile, place, demangled ?: name ?: ""));
    }
    return frames;
}

static const char *name_in(const char *frame)
{
    return strchr(frame, '`') + 1;
}

static bool has_name(const char *frame)
{
    return *name_in(frame) && !strstr(name_in(frame), "+0x");
}

const char *wait_frame_name(struct profile *profile, const char *frame)
{
    AUTO_FREE char *place = duplicate(frame, strcspn(frame, "`"));

    return profile_text(profile, *name_in(frame) ? name_in(frame) : place);
}

static bool fits(const char *pattern, const char *frame)
{
    return fnmatch(pattern, frame, FNM_EXTMATCH) == 0;
}

bool wait_frame_is_kernel(const char *frame)
{
    return text_starts_with(frame, "[kernel]`");
}

static const struct frame_rule *rule_for(struct map *known, const char *frame)
{
    static const struct frame_rule none;
    const struct frame_rule *found = map_get(known, (uintptr_t)frame);

    TABLE_EACH (rule, rules)
        found = found ?: fits(rule->pattern, frame) ? rule : NULL;
    map_put(known, (uintptr_t)frame, (void *)(found ?: &none));
    return found && found->pattern ? found : NULL;
}

/*
 * The languages' own locks leave no frame. Java code that waits on a condition without having
 * asked is at a monitor. Python's locks are semaphores, and its only condition is the GIL's.
 * Every wait of Ruby's is on a condition, which is its GIL's unless a method says otherwise.
 */
static enum wait_kind kind_in_language(const char *frame, const struct frame_rule *rule,
                                       enum wait_kind kind)
{
    if (fits("@(*.java|*.kt|*.scala|\\[java])`*", frame))
        return kind == WAIT_CONDITION || kind == WAIT_FUTEX ? WAIT_QUEUED_LOCK : kind;
    if (fits("*.py`*", frame))
        return kind == WAIT_CONDITION ? WAIT_GIL : kind == WAIT_FUTEX ? WAIT_MUTEX : kind;
    if (fits("@(" RUBY ")`*", frame) && (!rule || rule->kind == LIBRARY))
        return kind == WAIT_CONDITION ? WAIT_GIL : kind;
    return kind;
}

/* A frame such as [garbage collection] is the runtime's own work. */
static bool is_in_language(const char *frame)
{
    return fits("@(*.java|*.kt|*.scala|\\[java]|*.py|" RUBY ")`[!\\[]*", frame);
}

/* Callers know better than their callees, but the kernel knows best of its own locks and disks. */
struct wait_site wait_site_of(struct profile *profile, struct map *known, const string_list *frames)
{
    struct wait_site site = {0};
    bool has_met_language = false;

    ARRAY_EACH (frame, frames) {
        const struct frame_rule *rule = rule_for(known, *frame);
        bool is_settled =
            site.kind == WAIT_DISK || site.kind == WAIT_KERNEL_LOCK || site.kind == WAIT_GIL;

        if (!has_met_language && is_in_language(*frame)) {
            has_met_language = true;
            site.kind = kind_in_language(*frame, rule, site.kind);
            is_settled |= site.kind == WAIT_GIL;
        }
        if (rule && rule->kind != LIBRARY && !is_settled)
            site = (struct wait_site){rule->kind, NULL};
        /* A stripped program may export the function that called an unnamed one. */
        if (!rule && (!site.function || (has_name(*frame) && !text_equal(name_in(*frame), "main"))))
            site.function = wait_frame_name(profile, *frame);
        if (!rule && has_name(*frame))
            break;
    }
    return site;
}
