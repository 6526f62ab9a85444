/* Looks nodes up in the op tables, and lists all that a model needs and they lack. */
#include "models/onnx/model.h"

#include <stdio.h>

static const char *text_of(const char *text)
{
    return text != NULL ? text : "";
}

bool onnx_is_default_domain(const char *domain)
{
    return *text_of(domain) == '\0' || strcmp(domain, "ai.onnx") == 0;
}

const onnx_op *onnx_find_op(const Onnx__NodeProto *node)
{
    static const onnx_op *const families[] = {
        onnx_source_ops, onnx_elementwise_ops, onnx_view_ops,   onnx_indexing_ops, onnx_product_ops,
        onnx_norm_ops,   onnx_reduction_ops,   onnx_window_ops, onnx_resize_ops};
    for (size_t i = 0; i < COUNT_OF(families) && onnx_is_default_domain(node->domain); i++) {
        for (const onnx_op *op = families[i]; op->name != NULL; op++) {
            if (strcmp(op->name, text_of(node->op_type)) == 0) {
                return op;
            }
        }
    }
    return NULL;
}

const Onnx__AttributeProto *onnx_find_attribute(const Onnx__NodeProto *node, const char *name)
{
    for (size_t i = 0; i < node->n_attribute; i++) {
        if (strcmp(text_of(node->attribute[i]->name), name) == 0) {
            return node->attribute[i];
        }
    }
    return NULL;
}

typedef struct short_text {
    char text[48];
} short_text;

static short_text value_text(const Onnx__AttributeProto *attribute)
{
    short_text result = {""};
    if (attribute->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT) {
        snprintf(result.text, sizeof result.text, "%" PRId64, attribute->i);
    } else if (attribute->s.len > 0) {
        snprintf(result.text, sizeof result.text, "%.*s", (int)attribute->s.len, attribute->s.data);
    }
    return result;
}

static bool is_word(const char *text, const char *word)
{
    return strcspn(text, " =|") == strlen(word) && strncmp(text, word, strlen(word)) == 0;
}

int onnx_choice(const onnx_op *op, const Onnx__AttributeProto *attribute)
{
    const char *at = text_of(op->attributes);
    while (*at != '\0' && !is_word(at, text_of(attribute->name))) {
        at += strcspn(at, " ");
        at += *at == ' ';
    }
    if (*at == '\0') {
        return -1;
    }
    at += strcspn(at, " =");
    short_text value = value_text(attribute);
    if (*at != '=' || *value.text == '\0') {
        return 0;
    }
    for (int place = 0; *at == '=' || *at == '|'; at += 1 + strcspn(at + 1, " |"), place++) {
        if (is_word(at + 1, value.text)) {
            return place;
        }
    }
    return -1;
}

/* What a message has room for. */
typedef struct lacks {
    char text[880]; /* each entry is between ", " and "," */
    bool is_cut;
} lacks;

static void add_lack(lacks *list, const Onnx__NodeProto *node, const char *detail)
{
    char entry[256];
    bool is_foreign = !onnx_is_default_domain(node->domain);
    snprintf(entry, sizeof entry, ", %.40s%s%.60s%s,", is_foreign ? node->domain : "",
             is_foreign ? "." : "", text_of(node->op_type), detail);
    size_t used = strlen(list->text) - 1;
    if (strstr(list->text, entry) != NULL) {
        return;
    }
    if (used + strlen(entry) < sizeof list->text) {
        memcpy(list->text + used, entry, strlen(entry) + 1);
    } else {
        list->is_cut = true;
    }
}

static void find_lacks(lacks *list, const Onnx__GraphProto *graph, int64_t opset)
{
    for (size_t i = 0; i < graph->n_node; i++) {
        const Onnx__NodeProto *node = graph->node[i];
        const onnx_op *op = onnx_find_op(node);
        char detail[128] = "";
        if (op != NULL && opset < op->since) {
            snprintf(detail, sizeof detail, " before opset %d", op->since);
        }
        if (op == NULL || *detail != '\0') {
            add_lack(list, node, detail);
        }
        for (size_t j = 0; j < node->n_attribute; j++) {
            const Onnx__AttributeProto *attribute = node->attribute[j];
            if (op != NULL && opset >= op->since && onnx_choice(op, attribute) < 0) {
                short_text value = value_text(attribute);
                snprintf(detail, sizeof detail, " with %.40s%s%s", text_of(attribute->name),
                         *value.text != '\0' ? "=" : "", value.text);
                add_lack(list, node, detail);
            }
            if (attribute->g != NULL) {
                find_lacks(list, attribute->g, opset);
            }
        }
    }
}

gantry_status onnx_check_support(const Onnx__GraphProto *graph, int64_t opset)
{
    lacks list = {.text = ","};
    find_lacks(&list, graph, opset);
    int length = (int)strlen(list.text) - 1;
    if (length > 0) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, "unsupported ops:%.*s%s", length - 1, list.text + 1,
                    list.is_cut ? ", and more" : "");
    }
    return GANTRY_OK;
}

gantry_status onnx_within_node(const Onnx__NodeProto *node, gantry_status status)
{
    bool has_name = *text_of(node->name) != '\0' || node->n_output == 0;
    return status == GANTRY_OK
               ? status
               : FAIL(status, "%s '%.120s': %s", node->op_type,
                      has_name ? text_of(node->name) : node->output[0], gantry_error_message());
}
