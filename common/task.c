#include "common/task.h"

#include "common/clock.h"
#include "common/cursor.h"
#include "common/file.h"
#include "common/hash.h"
#include "common/text.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define EXITING_FLAG 0x00000004       /* PF_EXITING */
#define KERNEL_THREAD_FLAG 0x00200000 /* PF_KTHREAD */

/* The columns of /proc/PID/stat, numbered as in proc(5). */
enum {
    STATE = 3,
    PARENT = 4,
    FLAGS = 9,
    MINOR_FAULTS = 10,
    MAJOR_FAULTS = 12,
    USER_TICKS = 14,
    SYSTEM_TICKS = 15,
    CHILDREN_USER_TICKS = 16,
    CHILDREN_SYSTEM_TICKS = 17,
    THREAD_COUNT = 20,
    START = 22,
    MAPPED_SIZE = 23,
    CODE_START = 26, /* then the end of the code, and the start of the stack */
    CPU = 39
};

static int64_t time_of(uint64_t ticks)
{
    return (int64_t)ticks * (SECOND / sysconf(_SC_CLK_TCK));
}

bool task_read_status(pid_t pid, pid_t tid, struct task_status *status)
{
    AUTO_FREE char *text = tid == WHOLE_PROCESS
                               ? file_read_text(4 * KIB, "/proc/%d/stat", pid)
                               : file_read_text(4 * KIB, "/proc/%d/task/%d/stat", pid, tid);
    /* The name may itself hold spaces and brackets. */
    char *name = text ? strchr(text, '(') : NULL, *at = text ? strrchr(text, ')') : NULL;
    uint64_t columns[CPU + 1] = {0};

    if (!name || !at || strlen(at) < strlen(") R "))
        return false;
    *status = (struct task_status){.state = at[2]};
    snprintf(status->name, sizeof(status->name), "%.*s", (int)(at - name - 1), name + 1);

    at += strlen(") R");
    for (size_t column = STATE + 1; column <= CPU; column++)
        columns[column] = strtoull(at, &at, 10);
    status->is_kernel_thread = columns[FLAGS] & KERNEL_THREAD_FLAG;
    status->is_exiting = columns[FLAGS] & EXITING_FLAG;
    status->parent = (pid_t)columns[PARENT];
    status->thread_count = columns[THREAD_COUNT];
    status->cpu = columns[CPU];
    status->system_time = time_of(columns[SYSTEM_TICKS]);
    status->cpu_time = time_of(columns[USER_TICKS]) + status->system_time;
    status->children_system_time = time_of(columns[CHILDREN_SYSTEM_TICKS]);
    status->children_time = time_of(columns[CHILDREN_USER_TICKS]) + status->children_system_time;
    status->minor_faults = columns[MINOR_FAULTS];
    status->major_faults = columns[MAJOR_FAULTS];
    status->mapped_size = columns[MAPPED_SIZE];
    /* The three are zero once a thread has given up its memory. */
    if (columns[CODE_START])
        status->image = hash_bytes(&columns[CODE_START], 3 * sizeof(*columns));
    status->start = columns[START] * 100 / sysconf(_SC_CLK_TCK);
    return true;
}

bool task_has_ended(const struct task_status *status)
{
    return status->state == 'Z' || status->state == 'X';
}

bool task_read_live_process(pid_t pid, struct task_status *status)
{
    /* A main thread that has exited stays as a zombie while the others run on. */
    return task_read_status(pid, pid, status) &&
           (!task_has_ended(status) || status->thread_count > 1);
}

bool task_name_may_be_cut(const char *comm)
{
    return strlen(comm) == TASK_NAME_SIZE - 1;
}

bool task_complete_name(const char *comm, const char *path, char name[static PROCESS_NAME_SIZE])
{
    if (!text_starts_with(text_basename(path), comm))
        return false;
    snprintf(name, PROCESS_NAME_SIZE, "%s", text_basename(path));
    return true;
}

char *task_read_executable(pid_t pid)
{
    char *path = file_read_link("/proc/%d/exe", pid);

    if (path && text_ends_with(path, " (deleted)"))
        *strrchr(path, ' ') = '\0';
    return path;
}

size_t task_read_arguments(pid_t pid, char *arguments, size_t capacity)
{
    AUTO_FREE char *path = text_format("/proc/%d/cmdline", pid);
    AUTO(buffer) struct buffer words = {0};

    file_read(path, FILE_CONTENTS, capacity - 2, &words);
    memcpy(arguments, buffer_text(&words), words.size);
    memset(arguments + words.size, 0, 2);
    return words.size;
}

bool task_read_full_name(pid_t pid, const char *comm, char name[static PROCESS_NAME_SIZE])
{
    snprintf(name, PROCESS_NAME_SIZE, "%s", comm);
    if (!task_name_may_be_cut(comm))
        return true;

    AUTO_FREE char *executable = task_read_executable(pid);
    char arguments[PATH_MAX];
    const char *word = arguments;

    task_read_arguments(pid, arguments, sizeof(arguments));
    /* The first has the name of a symbolic link; but with spaces, it is a title with details. */
    if ((!strchr(text_basename(word), ' ') && task_complete_name(comm, word, name)) ||
        (executable && task_complete_name(comm, executable, name)))
        return true;
    /* A script comes after its interpreter, and after at most one option for that. */
    for (int place = 1; place <= 2 && *word; place++) {
        word += strlen(word) + 1;
        if (task_complete_name(comm, word, name))
            return true;
    }
    return false;
}

char *task_read_fields(pid_t tid)
{
    return file_read_text(MIB, "/proc/%d/status", tid);
}

const char *task_field(const char *fields, const char *key)
{
    AUTO_FREE char *label = text_format("\n%s:", key);
    const char *line = fields ? strstr(fields, label) : NULL;

    return line ? line + strlen(label) + strspn(line + strlen(label), " \t") : "";
}

pid_t task_process_of(pid_t tid)
{
    AUTO_FREE char *fields = task_read_fields(tid);

    return (pid_t)strtol(task_field(fields, "Tgid"), NULL, 10);
}

bool task_read_user(pid_t pid, uid_t *uid)
{
    AUTO_FREE char *fields = task_read_fields(pid);

    return sscanf(task_field(fields, "Uid"), "%*u %u", uid) == 1;
}

struct task_schedule task_parse_schedule(char *text)
{
    struct task_schedule schedule;

    schedule.run = strtoll(text, &text, 10);
    schedule.delay = strtoll(text, &text, 10);
    schedule.timeslices = strtoull(text, &text, 10);
    return schedule;
}

bool task_read_schedule(pid_t pid, pid_t tid, struct task_schedule *schedule)
{
    AUTO_FREE char *text = file_read_text(KIB, "/proc/%d/task/%d/schedstat", pid, tid);

    if (text)
        *schedule = task_parse_schedule(text);
    return text;
}

bool task_has_run(const struct task_schedule *before, const struct task_schedule *after)
{
    return before->timeslices != after->timeslices || before->run != after->run;
}

int64_t task_cpu_time(pid_t pid, bool is_user_only)
{
    /* The kernel's encoding of a process's clocks. The C library offers only the second. */
    enum {
        USER_TIME = 1,
        ALL_TIME = 2
    };

    return clock_read((clockid_t)(~(unsigned)pid << 3 | (is_user_only ? USER_TIME : ALL_TIME)));
}

int64_t task_monotonic_offset(void)
{
    AUTO_FREE char *text = file_read_text(KIB, "/proc/self/timens_offsets");
    char *at = text ? strstr(text, "monotonic") : NULL;
    int64_t seconds = at ? strtoll(at + strlen("monotonic"), &at, 10) : 0;

    return at ? seconds * SECOND + strtoll(at, NULL, 10) : 0;
}

static void list_numbers(const char *path, pid_list *numbers)
{
    AUTO(buffer) struct buffer names = {0};

    file_read(path, FILE_NAMES, 64 * MIB, &names);
    for (struct cursor rest = cursor_over(names.bytes, names.size); cursor_left(&rest);) {
        const char *name = cursor_string(&rest);
        pid_t number = (pid_t)strtol(name, NULL, 10);

        if (number > 0 || text_equal(name, "0"))
            ARRAY_PUSH(numbers, number);
    }
}

void task_list_processes(pid_list *pids)
{
    list_numbers("/proc", pids);
}

void task_list_kernel_threads(pid_list *pids)
{
    struct task_status status;

    if (!task_read_status(KTHREADD, KTHREADD, &status) || !status.is_kernel_thread)
        return;

    AUTO_FREE char *text = file_read_text(MIB, "/proc/%d/task/%d/children", KTHREADD, KTHREADD);

    for (char *at = text, *end; at && strtol(at, &end, 10) > 0; at = end)
        ARRAY_PUSH(pids, (pid_t)strtol(at, NULL, 10));
}

void task_list_threads(pid_t pid, pid_list *tids)
{
    AUTO_FREE char *path = text_format("/proc/%d/task", pid);

    list_numbers(path, tids);
}

void task_list_descriptors(pid_t tid, pid_list *descriptors)
{
    AUTO_FREE char *path = text_format("/proc/%d/fd", tid);

    list_numbers(path, descriptors);
}
