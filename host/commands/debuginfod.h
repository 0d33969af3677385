/* Debug files and sources from the servers that the user has named in $DEBUGINFOD_URLS. */
#pragma once

#include "report/annotate/annotation.h"

/* They do nothing unless that is set. For one thread. */
debug_fetcher fetch_debug_file;
source_fetcher fetch_source_file;
