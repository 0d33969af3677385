/* file_read() for a process that cannot open files: of /proc and the few others that are allowed.
 */
#pragma once

void file_client_start(void);
/* Closes the files that have not been read for a while. */
void file_client_sweep(void);
