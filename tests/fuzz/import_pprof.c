/* pprof profiles. Other input is turned away, so that the corpus does not drift to text. */
#include "report/import/parsers.h"
#include "tests/fuzz/import.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    if (!pprof_recognizes(cursor_over(bytes, size)))
        return -1;
    import_and_show(bytes, size);
    return 0;
}
