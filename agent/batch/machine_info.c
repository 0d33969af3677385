#include "agent/batch/machine_info.h"

#include "common/cli/command.h"
#include "common/text.h"
#include "proto/segment.h"

#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#if defined(__aarch64__)
#define ARCHITECTURE "arm64"
#else
#define ARCHITECTURE "x86_64"
#endif

static Virtprof__Label *label_new(const char *text)
{
    Virtprof__Label *label = NEW(Virtprof__Label);

    virtprof__label__init(label);
    label->key = text_printable(text); /* one allocation holds both halves */
    label->value = strchrnul(label->key, '=');
    if (*label->value)
        *label->value++ = '\0';
    return label;
}

void machine_info_fill(struct machine_info *machine_info, struct assessment *machine,
                       const string_list *labels)
{
    Virtprof__Machine *message = &machine_info->message;
    struct utsname names = {0};

    machine_info_release(machine_info);
    uname(&names);
    ARRAY_EACH (text, labels)
        ARRAY_PUSH(&machine_info->labels, label_new(*text));

    virtprof__machine__init(message);
    message->hostname = text_printable(names.nodename);
    message->platform = machine->platform;
    message->hypervisor = (char *)machine->hypervisor;
    message->architecture = ARCHITECTURE;
    message->instance_type = machine->instance_type;
    message->cpu_count = sysconf(_SC_NPROCESSORS_ONLN);
    message->agent_version = VIRTPROF_VERSION;
    SET_REPEATED(message, labels, &machine_info->labels);
}

void machine_info_release(struct machine_info *machine_info)
{
    ARRAY_EACH (label, &machine_info->labels) {
        free((*label)->key);
        free(*label);
    }
    ARRAY_RELEASE(&machine_info->labels);
    free(TAKE(machine_info->message.hostname));
}
