/* Debug files from the servers that the user has named in $DEBUGINFOD_URLS. */
#pragma once

#include "report/symbolize/debug_search.h"

/* Does nothing unless that is set. For one thread. */
debug_fetcher fetch_debug_file;
