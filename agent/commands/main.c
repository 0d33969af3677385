#include "agent/commands/commands.h"

int main(UNUSED int argc, char **argv)
{
    static const struct command *const commands[] = {
        &probe_command,
        &record_command,
        &stat_command,
        &list_command,
        &dump_command,
        &stream_command,
        &report_command,
        &relay_command,
        &check_environment_command,
        &annotate_command,
        &diff_command,
        &script_command,
        NULL,
    };
    static const struct program program = {
        .name = "virtprof-agent",
        .summary = "the guest's half of virtprof, a profiler for Linux virtual machines",
        .commands = commands,
        .hints = perf_command_hints,
    };

    return program_main(&program, argv);
}
