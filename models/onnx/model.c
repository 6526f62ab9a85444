#include "models/onnx/model.h"

static gantry_status read_model(gantry_onnx *self, onnx_files *files)
{
    TRY(mapping_open(files->path, &files->model));
    TRY(onnx_parse(files->model->bytes, &self->proto));
    for (size_t i = 0; i < self->proto->n_opset_import; i++) {
        const Onnx__OperatorSetIdProto *set = self->proto->opset_import[i];
        self->info.opset = onnx_is_default_domain(set->domain) ? set->version : self->info.opset;
    }
    TRY(onnx_check_support(self->proto->graph, self->info.opset));
    TRY(onnx_link(self, files));
    for (size_t i = 0; i < self->info.node_count; i++) {
        const onnx_node *node = self->nodes[i];
        onnx_value *weights = strcmp(node->op->name, "Conv") == 0 ? node->inputs[1] : NULL;
        /* Other readers may need them row-major. */
        if (weights != NULL && weights->tensor != NULL && weights->uses == 1) {
            TRY(store_channels_last(&weights->tensor));
        }
    }
    for (const onnx_value *value = self->newest_value; value != NULL; value = value->older) {
        self->info.weight_bytes += value->tensor != NULL ? tensor_bytes(value->tensor) : 0;
    }
    return onnx_describe_inputs(self);
}

gantry_status gantry_onnx_open(const char *path, gantry_onnx **model)
{
    if (path == NULL || model == NULL) {
        return FAIL_NULL();
    }
    gantry_onnx *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return FAIL_MEMORY("the model");
    }
    atomic_init(&self->references, 1);
    self->info.struct_size = sizeof self->info;
    onnx_files files = {.path = path};
    gantry_status status = within(path, read_model(self, &files));
    mapping_release(files.model);
    mapping_release(files.external);
    if (status != GANTRY_OK) {
        gantry_onnx_release(self);
        return status;
    }
    *model = self;
    return GANTRY_OK;
}

void gantry_onnx_release(gantry_onnx *model)
{
    if (model == NULL || atomic_fetch_sub(&model->references, 1) > 1) {
        return;
    }
    for (const onnx_value *value = model->newest_value; value != NULL; value = value->older) {
        gantry_release(value->tensor);
    }
    onnx__model_proto__free_unpacked(model->proto, NULL);
    pool_free(&model->memory);
    free(model);
}

const gantry_onnx_info *gantry_onnx_describe(const gantry_onnx *model)
{
    return model != NULL ? &model->info : NULL;
}
