/* Runs a code sample of the manual, which is the file SAMPLE, among the variables that samples use.
 */
#include <gantry/arrays.h>
#include <gantry/models.h>
#include <gantry/onnx.h>

#include <stdio.h>
#include <stdlib.h>

int main(void)
{
    static float pixels[2];
    const char *path = "model.gguf";
    gantry_runtime *runtime = NULL;
    gantry_tensor *tensor = NULL;
    gantry_graph *graph = NULL;
    gantry_runtime_create(NULL, &runtime);
    gantry_tensor_create(&(gantry_tensor_info){sizeof(gantry_tensor_info), GANTRY_F32, 1,
                                               (int64_t[]){2}, .data = pixels},
                         &tensor);
    gantry_graph_create(&graph);
    int64_t length = gantry_size(graph, "length", 4096, GANTRY_SIZE_RUN_TIME);
    gantry_value *positions = gantry_iota(graph, GANTRY_I32, 1);
    gantry_value *new_keys = gantry_input(graph, "new", GANTRY_F32, 3, (int64_t[]){1, 8, 64});
    {
#ifdef SAMPLE
#include SAMPLE
#endif
    }(void)path,
        (void)length, (void)positions, (void)new_keys;
    return gantry_graph_status(graph) != GANTRY_OK;
}
