#include "plugins/cpu/step.h"

int64_t cpu_reserve(int64_t *bytes, int64_t count, int64_t size)
{
    const int64_t too_much = INT64_C(1) << 60;
    int64_t offset = *bytes;
    int64_t more;
    if (__builtin_mul_overflow(count, size, &more) || more > too_much - offset) {
        *bytes = too_much;
    } else {
        *bytes += cpu_round_up(more, CPU_CACHE_LINE);
    }
    return offset;
}

typedef struct team_job {
    const gantry_launch *launch;
    char *scratch;
    int64_t member_bytes;
    cpu_task *task;
    const void *job;
} team_job;

static void run_item(void *context, size_t item, int member)
{
    const team_job *team = context;
    if (!gantry_launch_cancelled(team->launch)) {
        team->task(team->job, (int64_t)item, team->scratch + member * team->member_bytes);
    }
}

void cpu_for_each(const cpu_run *run, int64_t count, cpu_task *task, const void *job)
{
    char *scratch = run->scratch + run->step->shared_bytes;
    if (count == 1) {
        task(job, 0, scratch);
    } else if (count > 1) {
        team_job team = {run->launch, scratch, run->step->member_bytes, task, job};
        run->device->host->parallel(run->device->host, (size_t)count, run_item, &team);
    }
}

void cpu_fail_index(cpu_run *run, const gantry_node *node, int64_t index, int64_t extent)
{
    if (!atomic_exchange(&run->failed, true)) {
        run->bad_node = node;
        run->bad_index = index;
        run->bad_extent = extent;
    }
}
