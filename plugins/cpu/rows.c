#include "plugins/cpu/rows.h"

#include "plugins/cpu/expression.h"

#include <math.h>

int64_t cpu_reserve_rows(int64_t *bytes, const gantry_node *node)
{
    return cpu_reserve(bytes, node->output->shape[node->output->rank - 1],
                       (node->input_count + 1) * (int64_t)sizeof(float));
}

void cpu_start_rows(cpu_rows *rows, const cpu_run *run, const gantry_node *node)
{
    int last = node->output->rank - 1;
    rows->run = run;
    rows->node = node;
    for (int i = 0; i <= node->input_count; i++) {
        rows->operands[i] = i < node->input_count ? node->inputs[i] : node->output;
    }
    cpu_space_across(&rows->space, run, node->input_count + 1, rows->operands, 1U << last);
    rows->count = rows->space.rows * rows->space.columns;
    rows->width = cpu_extent(run, node->output, last);
}

static void apply(const cpu_rows *rows, float *out, const float *const *inputs)
{
    const cpu_kernels *kernels = rows->run->kernels;
    if (rows->node->op == GANTRY_OP_SOFTMAX) {
        float peak = -INFINITY;
        float sum = kernels->exponentiate(out, inputs[0], rows->width, &peak);
        kernels->scale(out, out, rows->width, sum == 0 ? 0 : 1 / sum);
    } else if (rows->node->op == GANTRY_OP_ROPE) {
        cpu_rotation rotation = cpu_rotation_of(rows->run, rows->node);
        kernels->rotate(out, inputs[0], inputs[1], inputs[2], &rotation);
    } else {
        kernels->normalize(out, inputs[0], inputs[1], inputs[2], rows->width,
                           (float)rows->node->attributes->epsilon);
    }
}

/* Unless it `stores` the row, it returns it. `sources` has where each input of the row before lay,
 * so that weights are converted only once. */
static const float *compute_row(const cpu_rows *rows, int64_t index, bool stores, float *scratch,
                                const void **sources, const float **inputs)
{
    const cpu_kernels *kernels = rows->run->kernels;
    const gantry_node *node = rows->node;
    int last = node->output->rank - 1;
    cpu_view views[CPU_SPACE_OPERANDS];
    cpu_space_line(&rows->space, index, rows->operands, last, views);
    for (int i = 0; i < node->input_count; i++) {
        if (views[i].data != sources[i]) {
            inputs[i] = cpu_read(kernels, &views[i], cpu_extent(rows->run, node->inputs[i], last),
                                 GANTRY_F32, scratch + (i + 1) * rows->width);
            sources[i] = views[i].data;
        }
    }
    const cpu_view *output = &views[node->input_count];
    bool plain = cpu_is_plain(output, GANTRY_F32);
    float *out = plain && stores ? output->data : scratch;
    apply(rows, out, inputs);
    if (plain) {
        return out;
    }
    cpu_write(kernels, output, rows->width, GANTRY_F32, out);
    return stores ? NULL : cpu_read(kernels, output, rows->width, GANTRY_F32, scratch);
}

const float *cpu_compute_row(const cpu_rows *rows, int64_t index, float *scratch)
{
    const void *sources[CPU_SPACE_OPERANDS - 1] = {0};
    const float *inputs[CPU_SPACE_OPERANDS - 1] = {0};
    return compute_row(rows, index, false, scratch, sources, inputs);
}

static int64_t rows_per_item(const cpu_rows *rows)
{
    return cpu_divide_up(CPU_ITEM_ELEMENTS, rows->width + CPU_CACHE_LINE);
}

static void compute_rows(const void *context, int64_t item, char *scratch)
{
    const cpu_rows *rows = context;
    int64_t first = item * rows_per_item(rows);
    int64_t end = cpu_min(rows->count, first + rows_per_item(rows));
    const void *sources[CPU_SPACE_OPERANDS - 1] = {0};
    const float *inputs[CPU_SPACE_OPERANDS - 1] = {0};
    for (int64_t index = first; index < end; index++) {
        compute_row(rows, index, true, (float *)scratch, sources, inputs);
    }
}

static void run_rows(cpu_run *run)
{
    cpu_rows rows;
    cpu_start_rows(&rows, run, run->step->group->nodes[0]);
    if (rows.width > 0) {
        cpu_for_each(run, cpu_divide_up(rows.count, rows_per_item(&rows)), compute_rows, &rows);
    }
}

bool cpu_prepare_rows(const cpu_device *device, cpu_step *step)
{
    (void)device;
    step->run = run_rows;
    cpu_reserve_rows(&step->member_bytes, step->group->nodes[0]);
    return true;
}
