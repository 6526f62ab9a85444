/* Kinds, dtypes, shapes, slices and axes, as users of NumPy write them. */
#include "tools/fold.h"

#include <ctype.h>
#include <errno.h>

#define BLANKS " \t\r\n[]()"

/* The next field of a list, without blanks and brackets around it. `*rest` ends as NULL. */
typedef struct word {
    char text[80];
} word;

static word next_word(const char **rest, const char *separators)
{
    const char *start = *rest + strspn(*rest, BLANKS);
    size_t length = strcspn(start, separators);
    const char *after = start + length;
    *rest = *after && after[1 + strspn(after + 1, BLANKS)] ? after + 1 : NULL;
    while (length && strchr(BLANKS, start[length - 1])) {
        length--;
    }
    word next;
    snprintf(next.text, sizeof next.text, "%.*s", (int)length, start);
    return next;
}

static bool to_integer(const char *text, int64_t *number)
{
    char *end = NULL;
    errno = 0;
    *number = strtoll(text, &end, 10);
    return !errno && end != text && !*end && *number > INT64_MIN;
}

/* Whatever the case, and with or without underscores or hyphens. */
static bool is_spelled(const char *text, const char *name)
{
    for (;; text++, name++) {
        text += strspn(text, "_-");
        name += *name == '_';
        if (!*name || tolower((unsigned char)*text) != *name) {
            return !*name && !*text;
        }
    }
}

gantry_status parse_kinds(const char *text, fold_request *request)
{
    while (text) {
        word name = next_word(&text, ",");
        char known[400] = "";
        gantry_fold_kind kind = 0;
        const char *next = NULL;
        for (; (next = gantry_fold_kind_name(kind)) && !is_spelled(name.text, next); kind++) {
            sprintf(strchr(known, '\0'), "%s%s", kind ? ", " : "", next);
        }
        if (!next) {
            return gantry_fail(WRONG_USAGE, "'%s' is no kind; there are %s", name.text, known);
        }
        if (!(request->fold.kinds >> kind & 1)) {
            request->kinds[request->kind_count++] = kind;
        }
        request->fold.kinds |= GANTRY_FOLD_BIT(kind);
    }
    return GANTRY_OK;
}

gantry_status parse_dtype(const char *text, fold_request *request)
{
    static const char *const numpy_names[] = {"float32", "float64", "float16", "bfloat16", "int8",
                                              "int16",   "int32",   "int64",   "uint8",    "uint16",
                                              "uint32",  "uint64",  "bool"};
    if (!text) {
        return GANTRY_OK;
    }
    word name = next_word(&text, "");
    for (gantry_dtype dtype = GANTRY_F32; dtype <= GANTRY_BOOL; dtype++) {
        if (is_spelled(name.text, gantry_dtype_describe(dtype)->name) ||
            is_spelled(name.text, numpy_names[dtype])) {
            request->file.raw = true;
            request->file.dtype = dtype;
            return GANTRY_OK;
        }
    }
    return gantry_fail(WRONG_USAGE,
                       "--dtype is '%s'; use f16, bf16, f32, f64, i8 to i64, u8 to u64, or bool",
                       name.text);
}

gantry_status parse_shape(const char *text, fold_request *request)
{
    gantry_array_options *file = &request->file;
    file->shape = request->shape;
    for (const char *rest = text; rest; file->rank++) {
        if (file->rank == GANTRY_MAX_RANK ||
            !to_integer(next_word(&rest, ",xX").text, &request->shape[file->rank]) ||
            request->shape[file->rank] < 0) {
            return gantry_fail(WRONG_USAGE, "--shape is '%s'; give up to %d sizes, as 1000,64",
                               text, GANTRY_MAX_RANK);
        }
    }
    return GANTRY_OK;
}

/* A negative index counts from the end, and one that is out of range stops at the edge. */
static int64_t clip_index(int64_t index, int64_t extent, int64_t step)
{
    int64_t lowest = step < 0 ? -1 : 0;
    index += index < 0 ? extent : 0;
    return index < lowest ? lowest : index > extent + lowest ? extent + lowest : index;
}

static bool parse_range(const char *text, int64_t extent, gantry_range *range)
{
    int64_t parts[3] = {0, 0, 1};
    bool is_given[3] = {false};
    for (int i = 0; text; i++) {
        word part = next_word(&text, ":");
        if (i == 3 || (*part.text && !to_integer(part.text, &parts[i]))) {
            return false;
        }
        is_given[i] = *part.text;
    }
    int64_t step = parts[2];
    int64_t start = clip_index(is_given[0] ? parts[0] : step < 0 ? extent : 0, extent, step);
    int64_t stop = is_given[1] ? clip_index(parts[1], extent, step) : step < 0 ? -1 : extent;
    int64_t distance = step < 0 ? start - stop : stop - start;
    *range =
        (gantry_range){start, step && distance > 0 ? (distance - 1) / llabs(step) + 1 : 0, step};
    return step;
}

gantry_status parse_slice(const char *text, const gantry_source *source, fold_request *request)
{
    request->fold.slice = request->slice;
    for (const char *rest = text; rest;) {
        word part = next_word(&rest, ",");
        int axis = request->fold.slice_rank++;
        if (axis == source->rank) {
            return gantry_fail(WRONG_USAGE, "--slice has more parts than the array's %d axes",
                               axis);
        }
        int64_t extent = source->shape[axis];
        int64_t index = 0;
        if (to_integer(part.text, &index)) {
            if (index < -extent || index >= extent) {
                return gantry_fail(WRONG_USAGE, "index %s is outside axis %d, which has %" PRId64,
                                   part.text, axis, extent);
            }
            request->slice[axis] = (gantry_range){index < 0 ? index + extent : index, 1, 1};
            request->dropped |= 1U << axis;
        } else if (!strchr(part.text, ':') ||
                   !parse_range(part.text, extent, &request->slice[axis])) {
            return gantry_fail(WRONG_USAGE, "--slice is '%s'; write it like 10:20,:,::2,-1", text);
        }
    }
    return GANTRY_OK;
}

gantry_status parse_axes(const char *text, const gantry_source *source, fold_request *request)
{
    int rank = source->rank - __builtin_popcount(request->dropped);
    for (const char *rest = text; rest;) {
        int64_t axis = 0;
        if (!to_integer(next_word(&rest, ",").text, &axis) || axis < -rank || axis >= rank) {
            return gantry_fail(WRONG_USAGE, "--axis is '%s'; give axes of an array of rank %d",
                               text, rank);
        }
        /* As in NumPy, axes are counted after the slice has dropped some. */
        uint32_t remaining = ~request->dropped;
        for (axis += axis < 0 ? rank : 0; axis > 0; axis--) {
            remaining &= remaining - 1;
        }
        request->fold.axes |= request->dropped | (remaining & -remaining);
    }
    return GANTRY_OK;
}
