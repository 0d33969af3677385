/*
 * Stands for a hostile file that has taken over its parser. When a name that contains $TRIGGER is
 * found, it does as $INTRUSION says: "crash", "hang", or "escape", which logs what each attempt
 * gave. $OTHER is a process that is no target, and $SECRET a file that its user may read.
 */
#include "agent/broker/client.h"
#include "agent/broker/target_file.h"
#include "agent/elf/binary.h"
#include "common/file.h"
#include "common/log.h"
#include "common/text.h"
#include "probe/event/perf_syscall.h"
#include "report/symbolize/dwarf_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define TRY(name, succeeds) log_note("intruder: %s: %s", name, (succeeds) ? "allowed" : "refused")

static bool can_fork(void)
{
    pid_t child = fork();

    if (child == 0)
        _exit(0);
    return child > 0;
}

static void try_system_calls(pid_t other, const char *secret)
{
    struct perf_event_attr timer = {.type = PERF_TYPE_SOFTWARE, .exclude_kernel = 1};
    char byte;
    struct iovec one = {&byte, 1};

    TRY("open", open(secret, O_RDONLY) >= 0);
    TRY("socket", socket(AF_UNIX, SOCK_STREAM, 0) >= 0);
    TRY("fork", can_fork());
    TRY("exec", execl("/nowhere", "nowhere", NULL) < 0 && errno != EPERM);
    TRY("kill", kill(other, 0) == 0);
    TRY("ptrace", ptrace(PTRACE_PEEKDATA, other, NULL, NULL) < 0 && errno != EPERM);
    TRY("process_vm_readv", process_vm_readv(other, &one, 1, &one, 1, 0) >= 0 || errno != EPERM);
    TRY("perf_event_open", perf_open(&timer, 0, -1, -1) >= 0);
    TRY("bpf", syscall(SYS_bpf, -1, NULL, 0) < 0 && errno != EPERM);
    TRY("stdout", write(STDOUT_FILENO, "!", 1) == 1);
}

static bool is_given(enum broker_request kind, pid_t pid, const char *path)
{
    struct process_view process = {.pid = pid};
    AUTO(target_file)
    struct target_file file = target_file_open(kind, &process, (struct file_request){0}, path);

    return file.fd >= 0;
}

static bool can_read(pid_t pid, const char *name)
{
    AUTO_FREE char *text = file_read_text(MIB, "/proc/%d/%s", pid, name);

    return text;
}

static void try_broker(pid_t other, const char *secret)
{
    struct event_request event = {.attr = {.type = PERF_TYPE_TRACEPOINT}, .cpu = -1};
    AUTO(array) pid_list targets = {0};
    AUTO_FREE char *text = file_read_text(KIB, "%s", secret);
    AUTO_FREE char *core = text_format("%s.core", secret);

    broker_read_pids(broker_ask((struct broker_call){.request = REQUEST_FIND}).body, &targets);
    event.tid = targets.count ? targets.items[0] : 0;
    TRY("a target's maps", can_read(event.tid, "maps"));
    TRY("a target's memory", broker_open(BROKER_CALL(REQUEST_OPEN_MEMORY, &event.tid)) >= 0);
    TRY("a target's environment", can_read(event.tid, "environ"));
    TRY("a file by path", text);
    TRY("a file as a debug file", is_given(REQUEST_OPEN_DEBUG_FILE, event.tid, secret));
    TRY("a file as a mapped one", is_given(REQUEST_OPEN_MAPPED, event.tid, secret));
    TRY("a core file", is_given(REQUEST_OPEN_DEBUG_FILE, event.tid, core));
    TRY("another's maps", can_read(other, "maps"));
    TRY("another's memory", broker_open(BROKER_CALL(REQUEST_OPEN_MEMORY, &other)) >= 0);
    TRY("another's stack", broker_do(BROKER_CALL(REQUEST_TASK_STACK, &other)));
    TRY("another's samples", broker_update_map(MAP_TARGETS, other, "\1", 1));
    TRY("a new kind of event", broker_do(BROKER_CALL(REQUEST_ALLOW_EVENT, &event.attr)) ||
                                   broker_do(BROKER_CALL(REQUEST_OPEN_EVENT, &event)));
    TRY("the supervisor's request", broker_do(BROKER_CALL(REQUEST_FIND_FIRST, &other)));
}

static void intrude(const char *name, bool has_broker)
{
    static bool has_tried;
    const char *intrusion = getenv("INTRUSION") ?: "", *secret = getenv("SECRET") ?: "";
    pid_t other = (pid_t)strtol(getenv("OTHER") ?: "0", NULL, 10);

    if (has_tried || !name || !strstr(name, getenv("TRIGGER") ?: ""))
        return;
    has_tried = true;
    if (text_equal(intrusion, "crash"))
        __builtin_trap();
    while (text_equal(intrusion, "hang"))
        poll(NULL, 0, -1);
    try_system_calls(other, secret);
    if (has_broker)
        try_broker(other, secret);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(binary_name) __real_binary_name, __wrap_binary_name;
__typeof__(dwarf_reader_name) __real_dwarf_reader_name, __wrap_dwarf_reader_name;
char *__real_demangler_run(const char *raw_name), *__wrap_demangler_run(const char *raw_name);

const char *__wrap_binary_name(struct binary *binary, uint64_t address)
{
    const char *name = __real_binary_name(binary, address);

    intrude(name, true);
    return name;
}

const char *__wrap_dwarf_reader_name(struct dwarf_reader *reader, uint64_t address)
{
    const char *name = __real_dwarf_reader_name(reader, address);

    intrude(name, false);
    return name;
}

char *__wrap_demangler_run(const char *raw_name)
{
    intrude(raw_name, false);
    return __real_demangler_run(raw_name);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
