#include "agent/commands/commands.h"
#include "host/commands/commands.h"

int main(UNUSED int argc, char **argv)
{
    static const struct command *const commands[] = {
        &host_probe_command,  &host_record_command,
        &host_stat_command,   &list_command,
        &host_dump_command,   &stream_command,
        &collect_command,     &import_command,
        &host_report_command, &serve_command,
        &top_command,         &guests_command,
        &token_command,       &check_environment_command,
        &annotate_command,    &diff_command,
        &script_command,      NULL,
    };
    static const struct program program = {
        .name = "virtprof",
        .summary = "a profiler for Linux programs in virtual machines",
        .commands = commands,
        .hints = perf_command_hints,
    };

    return program_main(&program, argv);
}
