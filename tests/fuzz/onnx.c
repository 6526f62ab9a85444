/* An ONNX model and its external data. What opens is planned for small inputs, and run. */
#include "tests/fuzz/frame.h"

#include <gantry/onnx.h>

enum { MOST_INPUTS = 8, MOST_VALUES = 4096 };

static gantry_status make_input(const gantry_onnx_input_info *wanted, gantry_onnx_input *input)
{
    static int64_t zeros[MOST_VALUES];
    int64_t shape[GANTRY_MAX_RANK];
    double count = 1;
    FUZZ_REQUIRE(wanted->rank <= GANTRY_MAX_RANK);
    for (int axis = 0; axis < wanted->rank; axis++) {
        shape[axis] = wanted->shape[axis] < 0 ? 2 : wanted->shape[axis];
        count *= (double)shape[axis];
    }
    gantry_tensor_info info = {sizeof info, wanted->dtype, wanted->rank < 0 ? 0 : wanted->rank,
                               shape, .data = count <= MOST_VALUES ? zeros : NULL};
    input->name = wanted->name;
    return gantry_tensor_create(&info, &input->tensor);
}

static gantry_status run(gantry_onnx_session *session, size_t count,
                         const gantry_onnx_input *inputs)
{
    gantry_plan *plan = NULL;
    const gantry_plan_info *info = NULL;
    const gantry_tensor_info *const *outputs = NULL;
    gantry_status status = gantry_onnx_session_plan(session, count, inputs, &plan);
    status = status ? status : gantry_plan_describe(plan, &info);
    /* A small model may fairly ask for a long run. */
    return status || info->estimated_seconds > 1e-3
               ? status
               : gantry_onnx_session_run(session, count, inputs, &outputs);
}

static gantry_status use_model(gantry_onnx *model)
{
    const gantry_onnx_info *info = gantry_onnx_describe(model);
    gantry_onnx_input inputs[MOST_INPUTS] = {{0}};
    size_t count = 0;
    gantry_onnx_session *session = NULL;
    gantry_status status = gantry_onnx_session_create(fuzz_runtime(), model, NULL, &session);
    for (size_t i = 0; i < info->input_count && count < MOST_INPUTS && !status; i++) {
        status =
            info->inputs[i]->has_default ? status : make_input(info->inputs[i], &inputs[count++]);
    }
    status = status ? status : run(session, count, inputs);
    gantry_onnx_session_release(session);
    for (size_t i = 0; i < count; i++) {
        gantry_release(inputs[i].tensor);
    }
    return status;
}

gantry_status fuzz_one(fuzz_input input)
{
    fuzz_input file = fuzz_next_part(&input);
    fuzz_write("data", input);
    gantry_onnx *model = NULL;
    gantry_status status = gantry_onnx_open(fuzz_write("model.onnx", file), &model);
    status = status ? status : use_model(model);
    gantry_onnx_release(model);
    return status;
}
