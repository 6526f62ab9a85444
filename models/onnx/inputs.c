/* What a model says of its inputs, and the check of a caller's against that. */
#include "models/onnx/model.h"

#include <stdarg.h>
#include <stdio.h>

typedef struct line {
    char text[640];
} line;

typedef struct described_input {
    gantry_onnx_input_info info;
    int64_t shape[GANTRY_MAX_RANK];
    const char *names[GANTRY_MAX_RANK];
} described_input;

static GANTRY_PRINTF(2, 3) void append(line *to, const char *format, ...)
{
    size_t used = strlen(to->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(to->text + used, sizeof to->text - used, format, arguments);
    va_end(arguments);
}

/* `names` may be NULL. */
static line type_text(gantry_dtype dtype, int rank, const int64_t *shape, const char *const *names)
{
    line result = {""};
    append(&result, "%s[%s", gantry_dtype_describe(dtype)->name, rank < 0 ? "..." : "");
    for (int axis = 0; axis < rank; axis++) {
        const char *name = names != NULL && names[axis] != NULL ? names[axis] : "?";
        append(&result, "%s", axis > 0 ? ", " : "");
        if (shape[axis] >= 0) {
            append(&result, "%" PRId64, shape[axis]);
        } else {
            append(&result, "%.60s", name);
        }
    }
    append(&result, "]");
    return result;
}

static gantry_status read_type(const Onnx__TypeProto *type, described_input *input)
{
    if (type == NULL || type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, "only tensors are supported as inputs");
    }
    const Onnx__TensorShapeProto *shape = type->tensor_type->shape;
    if (shape != NULL && shape->n_dim > GANTRY_MAX_RANK) {
        return FAIL(GANTRY_ERROR_LIMIT, "it has %zu axes; the limit is %d", shape->n_dim,
                    GANTRY_MAX_RANK);
    }
    input->info.rank = shape != NULL ? (int)shape->n_dim : -1;
    for (int axis = 0; axis < input->info.rank; axis++) {
        const Onnx__TensorShapeProto__Dimension *extent = shape->dim[axis];
        bool has_value = extent->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        bool has_name = extent->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
        input->shape[axis] = has_value && extent->dim_value >= 0 ? extent->dim_value : -1;
        input->names[axis] = has_name && *extent->dim_param != '\0' ? extent->dim_param : NULL;
    }
    return onnx_dtype(type->tensor_type->elem_type, &input->info.dtype);
}

gantry_status onnx_describe_inputs(gantry_onnx *model)
{
    size_t count = model->info.input_count;
    described_input *inputs = POOL_NEW(&model->memory, described_input, count);
    const gantry_onnx_input_info **list =
        POOL_NEW(&model->memory, const gantry_onnx_input_info *, count);
    if (inputs == NULL || list == NULL) {
        return FAIL_MEMORY("the model");
    }
    for (size_t i = 0; i < count; i++) {
        const onnx_value *value = model->inputs[i];
        gantry_onnx_input_info *info = &inputs[i].info;
        *info = (gantry_onnx_input_info){sizeof *info,
                                         value->name,
                                         .shape = inputs[i].shape,
                                         .dimension_names = inputs[i].names,
                                         .has_default = value->tensor != NULL,
                                         .is_fixed = value->must_be_known};
        TRY(within(value->name, read_type(model->proto->graph->input[i]->type, &inputs[i])));
        line type = type_text(info->dtype, info->rank, info->shape, info->dimension_names);
        char *description = POOL_NEW(&model->memory, char, strlen(type.text) + 1);
        if (description == NULL) {
            return FAIL_MEMORY("the model");
        }
        info->description = memcpy(description, type.text, strlen(type.text));
        list[i] = info;
    }
    model->info.inputs = list;
    return GANTRY_OK;
}

static gantry_status reject_name(const gantry_onnx_info *info, const char *name, const char *fault)
{
    line wanted = {""};
    for (size_t i = 0; i < info->input_count; i++) {
        if (!info->inputs[i]->has_default) {
            append(&wanted, "%s'%s' %s", *wanted.text != '\0' ? ", " : "", info->inputs[i]->name,
                   info->inputs[i]->description);
        }
    }
    return FAIL(GANTRY_ERROR_ARGUMENT, "the input '%.120s' %s; the model expects %s", name, fault,
                *wanted.text != '\0' ? wanted.text : "no inputs");
}

/* Extents that share a name may differ: exporters reuse names freely, and the ops check them. */
static gantry_status check_tensor(const gantry_onnx_input_info *wanted, const gantry_tensor *tensor)
{
    const gantry_tensor_info *given = gantry_tensor_describe(tensor);
    bool fits = given->dtype == wanted->dtype && (wanted->rank < 0 || given->rank == wanted->rank);
    for (int axis = 0; fits && axis < wanted->rank; axis++) {
        fits = wanted->shape[axis] < 0 || wanted->shape[axis] == given->shape[axis];
    }
    return fits ? GANTRY_OK
                : FAIL(GANTRY_ERROR_SHAPE, "the input '%s' is %s; the model expects %s",
                       wanted->name, type_text(given->dtype, given->rank, given->shape, NULL).text,
                       wanted->description);
}

gantry_status onnx_match_inputs(const gantry_onnx *model, size_t count,
                                const gantry_onnx_input *inputs, gantry_tensor **ordered)
{
    const gantry_onnx_info *info = &model->info;
    memset(ordered, 0, info->input_count * sizeof *ordered);
    for (size_t i = 0; i < count; i++) {
        if (inputs[i].name == NULL || inputs[i].tensor == NULL) {
            return FAIL(GANTRY_ERROR_ARGUMENT, "input %zu needs a name and a tensor", i + 1);
        }
        /* Searching from its own place on takes one step if the order is the model's. */
        size_t passed = 0;
        while (passed < info->input_count &&
               strcmp(info->inputs[(i + passed) % info->input_count]->name, inputs[i].name) != 0) {
            passed++;
        }
        if (passed == info->input_count) {
            return reject_name(info, inputs[i].name, "is unknown");
        }
        size_t place = (i + passed) % info->input_count;
        if (ordered[place] != NULL) {
            return reject_name(info, inputs[i].name, "is given twice");
        }
        TRY(check_tensor(info->inputs[place], inputs[i].tensor));
        ordered[place] = inputs[i].tensor;
    }
    for (size_t i = 0; i < info->input_count; i++) {
        if (ordered[i] == NULL && !info->inputs[i]->has_default) {
            return reject_name(info, info->inputs[i]->name, "is missing");
        }
    }
    return GANTRY_OK;
}
