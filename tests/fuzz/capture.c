/* A capture, judged and advised on. Its files are parted by NULs: CPUID first, then the rest. */
#include "common/text.h"
#include "probe/advice.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct cursor input = cursor_over(bytes, size);
    AUTO(probe_result) struct probe_result result = {0};
    struct remedies remedies = {0};

    cpuid_parse(&result.facts.cpuid, cursor_string(&input));
    TABLE_EACH (file, result.facts.files) {
        const char *text = cursor_string(&input);

        *file = *text ? text_copy(text) : NULL;
    }
    probe_decide(&result);
    advise(&result, &remedies);
    require(*result.assessment.reason && remedies.count <= LENGTH(remedies.items));
    return 0;
}
