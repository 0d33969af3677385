/* A view on its way to a person, a script or a file. */
#pragma once

#include "report/analysis/view.h"

/* Fits the view to where it goes, warns of what the format would hide, and writes it. */
bool view_show(struct view *view, const struct format *format, const char *path,
               struct error *error);
