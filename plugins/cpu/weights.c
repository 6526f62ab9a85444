/* Writes the weights of matmuls and convolutions in panels. */
#include "plugins/cpu/space.h"
#include "plugins/cpu/windows.h"

#include <string.h>

/* The terms that are written together, so that their source stays in the cache. */
enum { CHUNK_CHANNELS = 64 };

typedef struct packing {
    const cpu_kernels *kernels;
    const gantry_operand *weights;
    int tile;
    int64_t columns; /* of a group */
    int64_t channels;
    int64_t taps;
    int64_t depth;   /* of a panel */
    cpu_view source; /* a row for each channel */
    float *panels;
} packing;

static packing plan_packing(const cpu_kernels *kernels, const gantry_operand *weights,
                            uint64_t form)
{
    int last = weights->rank - 1;
    packing job = {.kernels = kernels,
                   .weights = weights,
                   .tile = (int)(form % CPU_FORM_GROUP),
                   .columns = weights->shape[0] / (int64_t)(form / CPU_FORM_GROUP),
                   .channels = weights->shape[last],
                   .taps = 1,
                   .source = {NULL, weights->dtype, weights->strides[last], weights->strides[0]}};
    for (int axis = 1; axis < last; axis++) {
        job.taps *= weights->shape[axis];
    }
    job.depth = job.channels * (job.tile ? (int64_t)(job.tile + 2) * (job.tile + 2) : job.taps);
    return job;
}

int64_t cpu_form_bytes(const cpu_kernels *kernels, const gantry_operand *weights, uint64_t form)
{
    packing job = plan_packing(kernels, weights, form);
    return weights->shape[0] / job.columns * cpu_round_up(job.columns, kernels->lanes) * job.depth *
           (int64_t)sizeof(float);
}

/* Few rows read weights as quickly where they lie, so they take panels only if those exist. 16-bit
 * weights would double in size. */
static bool suits_panels(const gantry_node *matmul)
{
    const gantry_operand *weights = matmul->inputs[1];
    return weights->rank == 2 && weights->dtype == GANTRY_F32 &&
           cpu_product_dtype(matmul) == GANTRY_F32 &&
           (matmul->output->shape[0] > CPU_STRIP_ROWS || weights->form) &&
           weights->sizes[0] == GANTRY_FIXED && weights->sizes[1] == GANTRY_FIXED &&
           weights->shape[1] > 0 && weights->strides[0] != 0 && weights->strides[1] != 0;
}

uint64_t cpu_choose_form(void *device, const gantry_node *node, uint64_t *bytes)
{
    uint64_t form = CPU_FORM_GROUP;
    if (node->op == GANTRY_OP_CONVOLUTION) {
        form =
            form * (uint64_t)cpu_max(1, cpu_window_groups(node)) + (uint64_t)cpu_choose_tile(node);
    } else if (!suits_panels(node)) {
        return 0;
    }
    *bytes = (uint64_t)cpu_form_bytes(&((cpu_device *)device)->kernels, node->inputs[1], form);
    return form;
}

/* Rows of `width`, for some channels of one tap. */
static void read_rows(const packing *job, cpu_view from, int64_t tap, int64_t rows, int64_t columns,
                      float *to, int64_t width)
{
    const gantry_operand *weights = job->weights;
    for (int axis = weights->rank - 2; axis > 0; tap /= weights->shape[axis--]) {
        from.data = (char *)from.data + tap % weights->shape[axis] * weights->strides[axis] *
                                            cpu_dtype_size(from.dtype);
    }
    if (columns < width) {
        memset(to, 0, (size_t)(rows * width) * sizeof *to);
    }
    cpu_read_rows(job->kernels, &from, rows, columns, to, width);
}

static void write_panel(void *context, size_t item, int member)
{
    (void)member;
    const packing *job = context;
    const cpu_kernels *kernels = job->kernels;
    int64_t per_group = cpu_divide_up(job->columns, kernels->panel_columns);
    int64_t group = (int64_t)item / per_group;
    int64_t first = (int64_t)item % per_group * kernels->panel_columns;
    int64_t columns = cpu_min(kernels->panel_columns, job->columns - first);
    int64_t width = cpu_round_up(columns, kernels->lanes);
    float *panel =
        job->panels + (group * cpu_round_up(job->columns, kernels->lanes) + first) * job->depth;
    int64_t chunk = job->tile ? 1 : CHUNK_CHANNELS;
    for (int64_t channel = 0; channel < job->channels; channel += chunk) {
        cpu_view from = cpu_view_from(&job->source, channel, group * job->columns + first);
        float filter[9 * CPU_PANEL_COLUMNS];
        for (int64_t tap = 0; tap < job->taps; tap++) {
            float *to =
                job->tile ? filter + tap * width : panel + (tap * job->channels + channel) * width;
            read_rows(job, from, tap, cpu_min(chunk, job->channels - channel), columns, to, width);
        }
        if (job->tile) {
            cpu_spread_weights(job->tile, filter, width, panel + channel * width,
                               job->channels * width);
        }
    }
}

void cpu_prepare_weights(void *device, const gantry_operand *weights, const void *first_element,
                         void *prepared)
{
    const cpu_device *cpu = device;
    packing job = plan_packing(&cpu->kernels, weights, weights->form);
    job.source.data = (void *)first_element;
    job.panels = prepared;
    int64_t panels =
        weights->shape[0] / job.columns * cpu_divide_up(job.columns, cpu->kernels.panel_columns);
    cpu->host->parallel(cpu->host, (size_t)panels, write_panel, &job);
}
