/* protobuf-c recurses without a limit, copies every byte, and merges a repeated message in
 * quadratic time. So it gets a checked copy of the file, without the weights and what is not read.
 */
#include "models/onnx/model.h"

enum {
    MOST_DEPTH = 64,
    MOST_MESSAGES = 1 << 22,
    MOST_BYTES = 1 << 30,
    LENGTH_BYTES = 5 /* a varint may be padded, so a length can be written after its content */
};

/* It runs twice: first without a buffer, to count. */
typedef struct copier {
    uint8_t *buffer;
    size_t size;
    size_t messages;
} copier;

typedef struct wire_field {
    uint64_t number;
    uint64_t type;
    span whole;
    span content;
} wire_field;

static bool take_varint(span *rest, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < rest->size && i < 10; i++) {
        *value |= (uint64_t)(rest->data[i] & 0x7f) << (7 * i);
        if (!(rest->data[i] & 0x80)) {
            *rest = span_from(*rest, i + 1);
            return true;
        }
    }
    return false;
}

static bool take_field(span *rest, wire_field *field)
{
    const char *start = rest->data;
    uint64_t tag = 0;
    bool valid = take_varint(rest, &tag) && tag >> 3 != 0 && tag <= UINT32_MAX;
    *field = (wire_field){.number = tag >> 3, .type = tag & 7};
    uint64_t size = field->type == PROTOBUF_C_WIRE_TYPE_64BIT ? 8 : 4;
    if (field->type == PROTOBUF_C_WIRE_TYPE_VARINT ||
        field->type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) {
        valid = valid && take_varint(rest, &size);
        size = field->type == PROTOBUF_C_WIRE_TYPE_VARINT ? 0 : size;
    } else {
        valid &= size == 8 || field->type == PROTOBUF_C_WIRE_TYPE_32BIT;
    }
    if (!valid || size > rest->size) {
        return false;
    }
    field->content = (span){rest->data, (size_t)size};
    *rest = span_from(*rest, (size_t)size);
    field->whole = (span){start, (size_t)(rest->data - start)};
    return true;
}

static void put(copier *self, const void *data, size_t size)
{
    if (self->buffer != NULL) {
        memcpy(self->buffer + self->size, data, size);
    }
    self->size += size;
}

/* Writes the tag and the length of a field into the room that was left at `start`. */
static void close_field(copier *self, size_t start, uint64_t number)
{
    uint64_t parts[] = {number << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED,
                        self->size - start - (size_t)2 * LENGTH_BYTES};
    for (size_t i = 0; self->buffer != NULL && i < (size_t)2 * LENGTH_BYTES; i++) {
        size_t place = i % LENGTH_BYTES;
        self->buffer[start + i] = (uint8_t)((parts[i / LENGTH_BYTES] >> (7 * place) & 0x7f) |
                                            (place + 1 < LENGTH_BYTES ? 0x80 : 0));
    }
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names != NULL && strcmp(name, *names) != 0) {
        names++;
    }
    return *names != NULL;
}

static gantry_status copy_message(copier *self, const ProtobufCMessageDescriptor *type, span rest,
                                  int depth)
{
    static const char *const unread[] = {"doc_string", "value_info",    "metadata_props",
                                         "functions",  "training_info", "string_data",
                                         NULL};
    /* Packed floats are the same bytes as raw ones. */
    static const char *const bulk[] = {"raw_data", "float_data", "double_data", NULL};
    if (depth > MOST_DEPTH || ++self->messages > MOST_MESSAGES) {
        return FAIL(GANTRY_ERROR_LIMIT, "it has over %d messages, or nests them over %d deep",
                    MOST_MESSAGES, MOST_DEPTH);
    }
    for (uint64_t seen = 0; rest.size > 0;) {
        wire_field field;
        if (!take_field(&rest, &field)) {
            return FAIL(GANTRY_ERROR_FILE, "not an ONNX model, or cut short: a %s is malformed",
                        type->short_name);
        }
        const ProtobufCFieldDescriptor *about =
            protobuf_c_message_descriptor_get_field(type, (unsigned)field.number);
        if (about == NULL || is_among(about->name, unread)) {
            continue;
        }
        bool is_bulk = type == &onnx__tensor_proto__descriptor && is_among(about->name, bulk);
        if (field.type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED ||
            !(is_bulk || about->type == PROTOBUF_C_TYPE_MESSAGE)) {
            put(self, field.whole.data, field.whole.size);
            continue;
        }
        if (is_bulk && field.content.size == 0) {
            continue;
        }
        about = is_bulk ? protobuf_c_message_descriptor_get_field_by_name(type, *bulk) : about;
        uint64_t bit =
            about->label == PROTOBUF_C_LABEL_REPEATED ? 0 : UINT64_C(1) << about->id % 64;
        if (seen & bit) {
            return FAIL(GANTRY_ERROR_FILE, "a %s has its %s twice", type->short_name, about->name);
        }
        seen |= bit;
        size_t start = self->size;
        self->size += (size_t)2 * LENGTH_BYTES;
        if (is_bulk) {
            put(self, &field.content, sizeof field.content);
        } else {
            TRY(copy_message(self, about->descriptor, field.content, depth + 1));
        }
        close_field(self, start, about->id);
    }
    return GANTRY_OK;
}

static void *allocate(void *is_short, size_t size)
{
    void *memory = malloc(size);
    *(bool *)is_short |= memory == NULL;
    return memory;
}

static void give_back(void *context, void *memory)
{
    (void)context;
    free(memory);
}

gantry_status onnx_parse(span file, Onnx__ModelProto **proto)
{
    copier count = {0};
    TRY(copy_message(&count, &onnx__model_proto__descriptor, file, 0));
    if (count.size > MOST_BYTES) {
        return FAIL(GANTRY_ERROR_LIMIT, "it has over 1 GiB beside its weights");
    }
    copier copy = {.buffer = malloc(count.size + 1)};
    bool is_short = copy.buffer == NULL;
    *proto = NULL;
    if (!is_short && copy_message(&copy, &onnx__model_proto__descriptor, file, 0) == GANTRY_OK) {
        ProtobufCAllocator allocator = {allocate, give_back, &is_short};
        *proto = onnx__model_proto__unpack(&allocator, copy.size, copy.buffer);
    }
    free(copy.buffer);
    if (is_short) {
        return FAIL_MEMORY("the model");
    }
    return *proto != NULL && (*proto)->graph != NULL
               ? GANTRY_OK
               : FAIL(GANTRY_ERROR_FILE, "not an ONNX model: it has no valid graph");
}
