#ifndef CORE_RUNTIME_LIBRARY_H
#define CORE_RUNTIME_LIBRARY_H

#include <gantry/gantry.h>

/* dlopen(), after refusing the files that it would hang on, crash on or misreport. */
gantry_status library_open(const char *path, void **library);

#endif
