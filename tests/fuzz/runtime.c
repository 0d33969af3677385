/*
 * The runtimes' readers, on a real process's memory that lies to them. The input
 * picks one of the traces in $RUNTIME_TRACES, and says which reads give what in place of the truth.
 */
#include "common/file.h"
#include "tests/replay/runtime_trace.h"

#include <glob.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static struct cursor lies;
static size_t reads_to_go;
static bool lies_when_attaching;

static void tamper(uint8_t *bytes, size_t size, bool is_attached)
{
    if ((!is_attached && !lies_when_attaching) || reads_to_go-- > 0)
        return;

    size_t offset = cursor_u16(&lies) % size, length = cursor_u8(&lies) % 8 + 1;

    for (size_t i = offset; i < MIN(offset + length, size); i++)
        bytes[i] ^= cursor_u8(&lies);
    reads_to_go = cursor_u8(&lies);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static ARRAY(struct buffer) traces;
    static FILE *nowhere;
    glob_t found;

    if (!nowhere) {
        nowhere = fopen("/dev/null", "w");
        if (glob(getenv("RUNTIME_TRACES") ?: "", 0, NULL, &found) != 0)
            abort();
        for (size_t i = 0; i < found.gl_pathc; i++) {
            ARRAY_PUSH(&traces, (struct buffer){0});
            file_read(found.gl_pathv[i], FILE_CONTENTS, 16 * MIB, &traces.items[i]);
        }
        globfree(&found);
    }
    lies = cursor_over(bytes, size);

    const struct buffer *trace = &traces.items[cursor_u8(&lies) % traces.count];

    lies_when_attaching = cursor_u8(&lies) % 4 == 0;
    reads_to_go = lies_when_attaching ? cursor_u16(&lies) % 4096 : cursor_u8(&lies);
    runtime_trace_replay(cursor_over(trace->bytes, trace->size), tamper, nowhere);
    return 0;
}
