/* The formats that can be imported. A parser that succeeds has added at least one event. */
#pragma once

#include "report/import/foreign_profile.h"

/* The parsers of text start from its first line that is no comment, which has been taken. */

bool folded_recognizes(struct text_span line);
bool folded_is_comment(struct text_span line);
bool folded_parse(struct input *input, struct text_span line, struct foreign_profile *profile,
                  struct error *error);

/* `is_timed` if the line must have a time. One without could be taken for other things. */
bool perf_script_recognizes(struct text_span line, bool is_timed);
/* Takes what it can use from a line of `perf script --header`. */
void perf_script_take_comment(struct text_span line, struct foreign_profile *profile);
bool perf_script_parse(struct input *input, struct text_span line, struct foreign_profile *profile,
                       struct error *error);

#define PERF_DATA_MAGIC "PERFILE2"

/* Has the installed perf read it. */
bool perf_data_parse(struct input *input, bool needs_lines, struct foreign_profile *profile,
                     struct error *error);

bool pprof_recognizes(struct cursor head);
bool pprof_parse(struct input *input, struct foreign_profile *profile, struct error *error);
