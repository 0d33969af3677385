#include "common/process/tool.h"

#include "common/array.h"
#include "common/process/child.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define SILENCE_LIMIT (10 * MINUTE)
#define PIPE_SIZE ((int)MIB)
#define COMPLAINT_LIMIT 400

struct tool {
    char *name;
    pid_t pid;
    int output, complaints;
};

static int spawn(struct tool *tool, const char *const *command, int input_fd, int output_fd)
{
    AUTO(array) string_list variables = {0};
    posix_spawn_file_actions_t actions;

    for (char **variable = environ; *variable; variable++)
        if (!text_starts_with(*variable, "LC_ALL="))
            ARRAY_PUSH(&variables, *variable);
    ARRAY_PUSH(&variables, "LC_ALL=C");
    ARRAY_PUSH(&variables, NULL);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input_fd, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, tool->complaints, STDERR_FILENO);

    int code = posix_spawnp(&tool->pid, *command, &actions, NULL, (char *const *)command,
                            (char *const *)variables.items);

    posix_spawn_file_actions_destroy(&actions);
    tool->pid = code ? 0 : tool->pid;
    return code;
}

struct tool *tool_start(const char *const *command, int input_fd, struct error *error)
{
    AUTO(tool) struct tool *tool = NEW(struct tool);
    int ends[2] = {-1, -1};

    tool->name = text_copy(*command);
    tool->complaints = memfd_create("complaints", MFD_CLOEXEC);

    int code = tool->complaints < 0 || pipe2(ends, O_CLOEXEC) != 0
                   ? errno
                   : spawn(tool, command, input_fd, ends[1]);

    descriptor_auto(&ends[1]);
    tool->output = ends[0];
    if (code) {
        error_system(error, code, "cannot run %s", *command);
        return NULL;
    }
    fcntl(tool->output, F_SETPIPE_SZ, PIPE_SIZE);
    return TAKE(tool);
}

static int reap(struct tool *tool)
{
    int status = 0;

    TEMP_FAILURE_RETRY(waitpid(tool->pid, &status, 0));
    tool->pid = 0;
    return status;
}

void tool_free(struct tool *tool)
{
    if (!tool)
        return;
    if (tool->pid && kill(tool->pid, SIGKILL) == 0)
        reap(tool);
    descriptor_auto(&tool->output);
    descriptor_auto(&tool->complaints);
    free(tool->name);
    free(tool);
}

ssize_t tool_read(struct tool *tool, void *bytes, size_t size, struct error *error)
{
    struct wait wait = wait_begin(SILENCE_LIMIT, "%s", tool->name);

    if (!wait_for_descriptor(&wait, tool->output, POLLIN)) {
        wait_fail(&wait, error);
        return -1;
    }

    ssize_t taken = TEMP_FAILURE_RETRY(read(tool->output, bytes, size));

    if (taken < 0)
        error_system(error, errno, "cannot read from %s", tool->name);
    return taken;
}

bool tool_finish(struct tool *tool, struct error *error)
{
    char complaints[COMPLAINT_LIMIT + 1] = "";
    int status = reap(tool);

    if (status == 0)
        return true;

    AUTO_FREE char *end = child_describe_end(status);

    if (pread(tool->complaints, complaints, COMPLAINT_LIMIT, 0) <= 0)
        return error_set(error, "%s %s", tool->name, end);
    for (char *at = complaints; (at = strchr(at, '\n'));)
        *at = ' ';
    return error_set(error, "%s says: %s", tool->name, text_trim(complaints));
}
