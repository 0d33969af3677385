#include "common/size.h"

#include "common/text.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define LARGEST_SIZE 0x1p60

bool option_size(void *field, const char *text, struct error *error)
{
    static const char prefixes[] = "KMGT";
    AUTO_FREE char *copy = text_copy(text);
    char *digits = text_trim(copy), *end;
    double amount = strtod(digits, &end);
    bool is_decimal = end == digits + strspn(digits, "0123456789.");
    const char *unit = text_trim(end);
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;

    if (prefix) {
        amount *= (double)(KIB << (10 * (prefix - prefixes)));
        unit += strcasecmp(unit + 1, "iB") == 0 ? 2 : 1;
    }
    if (!is_decimal || (*unit && strcasecmp(unit, "B") != 0) || amount < 1 ||
        amount > LARGEST_SIZE) {
        error_usage(error, "'%s' is not a size above zero", text);
        return error_remedy(error, "write it like 4096 (bytes), 64K, 500M or 20G");
    }
    *(uint64_t *)field = (uint64_t)amount;
    return true;
}
