#pragma once

#include "common/error.h"

/* Refuses a mistyped address, which would otherwise be taken for a folder and be made. */
bool store_location_check(const char *location, struct error *error);
