#ifndef GANTRY_MODELS_MODEL_H
#define GANTRY_MODELS_MODEL_H

#include "models/llama/llama.h"

#define MAX_END_TOKENS 64

struct gantry_model {
    gantry_model_info info;
    int32_t end_tokens[MAX_END_TOKENS];
    archive tensors;
    llama network;
};

#endif
