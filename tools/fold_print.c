/* Prints a fold's results as they are walked, since they may be many, and with all their digits. */
#include "tools/fold.h"

#include <math.h>

enum { SHOWN_EDGE = 3, SHOWN_WHOLE = 1000 }; /* people see only the edges of a larger result */

typedef struct printer {
    gantry_dtype dtype;
    const void *values;
    int rank;
    const int64_t *shape;
    bool is_json;
    bool abridges;
} printer;

/* JSON has no numbers that are not finite, so they go as strings. */
static void print_real(double value, bool is_json)
{
    if (!isfinite(value)) {
        const char *quote = is_json ? "\"" : "";
        printf("%s%s%s", quote, isnan(value) ? "nan" : value < 0 ? "-inf" : "inf", quote);
        return;
    }
    char text[32];
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value) {
            break;
        }
    }
    printf("%s%s", text, strpbrk(text, ".e") ? "" : ".0");
}

static void print_value(const printer *self, int64_t index)
{
    const gantry_number *numbers = self->values;
    if (self->dtype == GANTRY_BOOL) {
        fputs(((const bool *)self->values)[index] ? "true" : "false", stdout);
    } else if (self->dtype == GANTRY_F64) {
        print_real(numbers[index].f64, self->is_json);
    } else if (self->dtype == GANTRY_I64) {
        printf("%" PRId64, numbers[index].i64);
    } else {
        printf("%" PRIu64, numbers[index].u64);
    }
}

static void print_nested(const printer *self, int axis, int64_t outer)
{
    if (axis == self->rank) {
        print_value(self, outer);
        return;
    }
    int64_t extent = self->shape[axis];
    putchar('[');
    for (int64_t i = 0; i < extent; i++) {
        fputs(i ? ", " : "", stdout);
        if (self->abridges && i == SHOWN_EDGE && extent - SHOWN_EDGE > i) {
            fputs("..., ", stdout);
            i = extent - SHOWN_EDGE;
        }
        print_nested(self, axis + 1, outer * extent + i);
    }
    putchar(']');
}

static void print_result(gantry_fold_kind kind, gantry_dtype dtype, const gantry_fold_info *info,
                         bool is_json)
{
    print_nested(&(printer){gantry_fold_dtype(kind, dtype), info->values[kind], info->rank,
                            info->shape, is_json, !is_json && info->cells > SHOWN_WHOLE},
                 0, 0);
}

static void print_list(gantry_dtype dtype, const void *values, int64_t count, bool is_json)
{
    print_nested(&(printer){dtype, values, 1, &count, is_json, false}, 0, 0);
}

void print_fold_text(const fold_request *request, gantry_dtype dtype, const gantry_fold_info *info)
{
    for (size_t i = 0; i < request->kind_count; i++) {
        printf("%-11s", gantry_fold_kind_name(request->kinds[i]));
        print_result(request->kinds[i], dtype, info, false);
        putchar('\n');
    }
    if (info->rank) {
        printf("%-11s", "shape");
        print_list(GANTRY_I64, info->shape, info->rank, false);
        putchar('\n');
    }
    if (request->fold.preview) {
        printf("%-11s", "preview");
        print_list(gantry_fold_dtype(GANTRY_FOLD_MIN, dtype), info->preview, info->preview_count,
                   false);
        putchar('\n');
    }
    putchar('\n');
    print_line(stdout, "Read %s; devices requested: %s", show_bytes(info->bytes_read).text,
               info->requested);
    printf("%s\n", info->pipelined ? "; pipelined" : "");
    for (size_t i = 0; i < info->share_count; i++) {
        print_line(stdout, "%s folded %" PRId64 " of %" PRId64 " chunks\n", info->shares[i]->device,
                   info->shares[i]->chunks, info->chunks);
    }
    if (info->fallback_reason) {
        print_line(stdout, "Fell back: %s\n", info->fallback_reason);
    }
}

static json_t *route_json(const gantry_fold_info *info)
{
    json_t *used = json_array();
    json_t *chunks = json_array();
    for (size_t i = 0; i < info->share_count; i++) {
        json_add(&used, json_text(info->shares[i]->device));
        json_add(&chunks, json_integer(info->shares[i]->chunks));
    }
    return json_pack("{so so so so sb sb sI}", "requested", json_text(info->requested), "used",
                     used, "chunks", chunks, "fallback_reason", json_text(info->fallback_reason),
                     "pipelined", info->pipelined, "multi_device", info->share_count > 1,
                     "bytes_read", (json_int_t)info->bytes_read);
}

gantry_status print_fold_json(const fold_request *request, gantry_dtype dtype,
                              const gantry_fold_info *info)
{
    json_t *route = route_json(info);
    if (!route) {
        return gantry_fail(GANTRY_ERROR_MEMORY, "out of memory for the output");
    }
    fputs("{\"results\": {", stdout);
    for (size_t i = 0; i < request->kind_count; i++) {
        const char *name = gantry_fold_kind_name(request->kinds[i]);
        printf("%s\"%s\": ", i ? ", " : "", name);
        if (request->folder) {
            printf("\"%s.npy\"", name);
        } else {
            print_result(request->kinds[i], dtype, info, true);
        }
    }
    fputs("}, \"shape\": ", stdout);
    print_list(GANTRY_I64, info->shape, info->rank, true);
    if (request->fold.preview) {
        fputs(", \"preview\": ", stdout);
        print_list(gantry_fold_dtype(GANTRY_FOLD_MIN, dtype), info->preview, info->preview_count,
                   true);
    }
    fputs(", \"route\": ", stdout);
    json_dumpf(route, stdout, JSON_ENSURE_ASCII);
    json_decref(route);
    puts("}");
    return GANTRY_OK;
}
