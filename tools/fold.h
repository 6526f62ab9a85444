/* The parts of `gantry fold`. */
#ifndef GANTRY_TOOLS_FOLD_H
#define GANTRY_TOOLS_FOLD_H

#include "tools/command.h"

#include <gantry/arrays.h>

/* What the command line asks for. */
typedef struct fold_request {
    size_t kind_count;
    gantry_fold_kind kinds[GANTRY_FOLD_KIND_LIMIT]; /* in the order given */
    gantry_range slice[GANTRY_MAX_RANK];
    uint32_t dropped; /* the axes that the slice indexes with a single number */
    int64_t shape[GANTRY_MAX_RANK];
    gantry_array_options file;
    gantry_fold_options fold;
    const char *folder; /* for results as .npy files, or NULL */
} fold_request;

/* ---- fold_words.c; a NULL text leaves the default ---- */

gantry_status parse_kinds(const char *text, fold_request *request);
gantry_status parse_dtype(const char *text, fold_request *request);
gantry_status parse_shape(const char *text, fold_request *request);
gantry_status parse_slice(const char *text, const gantry_source *source, fold_request *request);

/* After the slice. */
gantry_status parse_axes(const char *text, const gantry_source *source, fold_request *request);

/* ---- fold_print.c ---- */

void print_fold_text(const fold_request *request, gantry_dtype dtype, const gantry_fold_info *info);
gantry_status print_fold_json(const fold_request *request, gantry_dtype dtype,
                              const gantry_fold_info *info);

#endif
