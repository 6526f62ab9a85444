/* Writes ONNX files from a short text, with an encoder of its own. Statements end with ";":
 *
 *   opset 13
 *   in x f32[n:2,3] 1 2 3 4 5 6      an input, with a named extent; without numbers, seeded noise
 *   const w f32[3]                   an initializer; also "listed" (not raw), "external" (in the
 *                                    file "data"), "default" (an input too) and "sparse"
 *   y,z = Op x _ w axis=1 alpha=0.5 mode=edge pads=[1,2] value=i64[1]:7 body={ ... }
 *   out y f32[2] 1 2                 an output, perhaps with what it must be */
#ifndef TESTS_ONNX_SCRIPT_H
#define TESTS_ONNX_SCRIPT_H

#include "tests/onnx/fixture.h"

enum { MOST_PORTS = 8 };

typedef struct script {
    const char *path;
    bool has_no_inputs;
    int64_t opset;
    size_t tensors;
    size_t input_count;
    gantry_onnx_input inputs[MOST_PORTS];
    size_t output_count;
    gantry_tensor *expected[MOST_PORTS];
    gantry_onnx *model;
    gantry_onnx_session *session;
    const gantry_tensor_info *const *outputs;
} script;

/* Into the test's model.onnx. With `has_no_inputs`, inputs are written as initializers, so that the
 * model is computed a node at a time, without patterns or another order of channels. */
script write_script(const char *text, bool has_no_inputs);

/* These open the model and make a session, unless that is done. */
gantry_status plan_script(script *self, gantry_plan **plan);
gantry_status run_script(script *self);

void check_outputs(const script *self);
void free_script(script *self);

/* From "f32[2] 1 2". */
gantry_tensor *parse_tensor(const char *text);

/* Of the CPU. A test's process makes it once and releases it at its end. */
void start_runtime(void);
void stop_runtime(void);
void start_small_runtime(void); /* in its place, with too little memory for a long run */
extern gantry_runtime *test_runtime;

TCase *command_tests(void);
TCase *file_tests(void);
TCase *op_tests(void);
TCase *session_tests(void);

#endif
