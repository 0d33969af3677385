#include "common/cli/size.h"

#include "common/quantity.h"

bool option_size(void *field, const char *text, struct error *error)
{
    return parse_size(text, field, error);
}
