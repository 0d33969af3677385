/* A capture, judged and advised on. Its files are parted by NULs: CPUID first, then the rest. */
#include "common/text.h"
#include "probe/advice.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct cursor input = cursor_over(bytes, size);
    AUTO(survey) struct survey survey = {0};
    struct remedies remedies = {0};

    leaves_parse(&survey.evidence.cpuid, cursor_string(&input));
    TABLE_EACH (file, survey.evidence.files) {
        const char *text = cursor_string(&input);

        *file = *text ? text_copy(text) : NULL;
    }
    survey_decide(&survey);
    advise(&survey, &remedies);
    require(*survey.assessment.reason && remedies.count <= LENGTH(remedies.items));
    return 0;
}
