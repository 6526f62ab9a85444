/* Turns a chunk's records into partials, adds them to their totals, and writes finished results. */
#include "core/fold/job.h"

#include <math.h>

enum { ITEM_RECORDS = 2048 };

/* Goes through the places on some axes of a chunk, and keeps three offsets up to date. */
enum { RECORD, WEIGHT, TOTAL, OFFSETS };

typedef struct walk {
    int rank;
    int64_t places;
    extents count;
    int64_t steps[GANTRY_MAX_RANK][OFFSETS];
    extents index;
    int64_t offsets[OFFSETS];
} walk;

typedef struct merging {
    job *job;
    const gantry_number *fields[FIELDS];
    gantry_partial blank; /* with what all records share */
    walk cells;           /* the kept axes */
    walk others;          /* the folded axes outside the run */
    walk run;
    bool is_first; /* of the chunks that these cells take */
    bool is_last;
    int64_t item_cells;
} merging;

/* Axes are added from the innermost out. */
static void walk_add(walk *self, int64_t count, const int64_t steps[OFFSETS])
{
    if (count > 1) {
        for (int i = 0; i < OFFSETS; i++) {
            self->steps[self->rank][i] = steps[i];
        }
        self->count[self->rank++] = count;
        self->places *= count;
    }
}

/* From the first place. */
static void walk_seek(walk *self, int64_t place)
{
    for (int axis = 0; axis < self->rank; place /= self->count[axis++]) {
        self->index[axis] = place % self->count[axis];
        for (int i = 0; i < OFFSETS; i++) {
            self->offsets[i] += self->index[axis] * self->steps[axis][i];
        }
    }
}

/* After the last place comes the first. */
static inline void walk_next(walk *self)
{
    for (int axis = 0; axis < self->rank; axis++) {
        int64_t move = self->index[axis] + 1 < self->count[axis] ? 1 : -self->index[axis];
        self->index[axis] += move;
        for (int i = 0; i < OFFSETS; i++) {
            self->offsets[i] += move * self->steps[axis][i];
        }
        if (move == 1) {
            return;
        }
    }
}

static int64_t position_in_run(const walk *run, int64_t place)
{
    int64_t position = 0;
    for (int axis = 0; axis + 1 < run->rank; place /= run->count[axis++]) {
        position += place % run->count[axis] * run->steps[axis][WEIGHT];
    }
    return run->rank ? position + place * run->steps[run->rank - 1][WEIGHT] : 0;
}

#define FIELD(name, member)                                                                        \
    (task->fields[GANTRY_STATISTIC_##name] ? task->fields[GANTRY_STATISTIC_##name][record].member  \
                                           : 0)

/* Sets the fields that differ from record to record. */
static inline void read_record(const merging *task, int64_t record, int64_t position,
                               gantry_partial *partial)
{
    *partial = task->blank;
    partial->sum = FIELD(SUM, f64);
    partial->deviations = FIELD(DEVIATIONS, f64);
    partial->min.u64 = FIELD(MIN, u64);
    partial->max.u64 = FIELD(MAX, u64);
    if (!(task->job->fields &
          ~(STATISTIC(SUM) | STATISTIC(DEVIATIONS) | STATISTIC(MIN) | STATISTIC(MAX)))) {
        return;
    }
    partial->nan_count = FIELD(NAN_COUNT, i64);
    partial->inf_count = FIELD(INF_COUNT, i64);
    partial->magnitudes = FIELD(MAGNITUDES, f64);
    partial->squares = FIELD(SQUARES, f64);
    partial->product = FIELD(PRODUCT, f64);
    partial->product_exponent = FIELD(PRODUCT_EXPONENT, f64);
    partial->argmin = position + position_in_run(&task->run, FIELD(ARGMIN, i64));
    partial->argmax = position + position_in_run(&task->run, FIELD(ARGMAX, i64));
    if (task->fields[FIELD_WRAPPED_SUM]) {
        /* The rounded sum tells how often the exact one wrapped around. */
        int64_t wrapped = task->fields[FIELD_WRAPPED_SUM][record].i64;
        double wraps = (partial->sum - (double)wrapped) * 0x1p-64;
        partial->exact_sum[0] = (uint64_t)wrapped;
        partial->exact_sum[1] = (uint64_t)(fabs(wraps) < 0.5 ? 0 : llround(wraps)) - (wrapped < 0);
    }
}

gantry_status merge_finish(const job *self, const gantry_partial *total, int64_t cell)
{
    const gantry_fold_info *info = &self->result->info;
    if (info->partials) {
        ((gantry_partial *)info->partials)[cell] = *total;
        return GANTRY_OK;
    }
    for (uint32_t rest = total->kinds; rest; rest &= rest - 1) {
        gantry_fold_kind kind = (gantry_fold_kind)__builtin_ctz(rest);
        /* Only the last three kinds are tests, which take a byte. */
        void *values = (void *)info->values[kind];
        gantry_number *value =
            kind >= GANTRY_FOLD_ANY_NAN ? &(gantry_number){0} : (gantry_number *)values + cell;
        TRY(partial_value(total, kind, value));
        if (kind >= GANTRY_FOLD_ANY_NAN) {
            ((bool *)values)[cell] = value->boolean;
        }
    }
    return GANTRY_OK;
}

static void merge_cells(void *context, size_t item, int member)
{
    (void)member;
    const merging *task = context;
    job *self = task->job;
    walk cells = task->cells;
    walk others = task->others;
    int64_t first = (int64_t)item * task->item_cells;
    gantry_partial own = {0};
    walk_seek(&cells, first);
    for (int64_t left = least(task->item_cells, cells.places - first); left > 0; left--) {
        gantry_partial *total = self->totals ? &self->totals[cells.offsets[TOTAL]] : &own;
        for (int64_t place = 0; place < others.places; place++) {
            gantry_partial next;
            bool starts = task->is_first && !place;
            read_record(task, cells.offsets[RECORD] + others.offsets[RECORD],
                        others.offsets[WEIGHT], starts ? total : &next);
            if (!starts) {
                partial_absorb(total, &next, self->fields);
            }
            walk_next(&others);
        }
        gantry_status status =
            task->is_last ? merge_finish(self, total, cells.offsets[WEIGHT]) : GANTRY_OK;
        if (status != GANTRY_OK) {
            job_fail(self, status);
            return;
        }
        walk_next(&cells);
    }
}

static void lay_out_walks(merging *task, const chunk *done)
{
    const space *slice = &task->job->slice;
    int64_t record_step = 1;
    int64_t total_step = 1;
    for (int axis = slice->rank - 1; axis >= 0; axis--) {
        int64_t start = done->place.start[axis];
        int64_t count = done->place.count[axis];
        bool is_folded = slice->folded >> axis & 1;
        bool is_in_run = space_run(slice) >> axis & 1;
        walk *along = is_in_run ? &task->run : is_folded ? &task->others : &task->cells;
        walk_add(along, count, (int64_t[]){record_step, slice->weights[axis], total_step});
        record_step *= is_in_run ? 1 : count;
        if (is_folded) {
            task->others.offsets[WEIGHT] += start * slice->weights[axis];
            task->is_first &= start == 0;
            task->is_last &= start + count == slice->shape[axis];
        } else {
            task->cells.offsets[WEIGHT] += start * slice->weights[axis];
            task->cells.offsets[TOTAL] += (start - done->sheet.start[axis]) * total_step;
            total_step *= done->sheet.count[axis];
        }
    }
}

void merge_chunk(job *self, const chunk *done)
{
    merging task = {.job = self,
                    .cells.places = 1,
                    .others.places = 1,
                    .run.places = 1,
                    .is_first = true,
                    .is_last = true};
    lay_out_walks(&task, done);
    task.blank = (gantry_partial){.kinds = self->options->kinds,
                                  .dtype = gantry_fold_dtype(GANTRY_FOLD_MIN, self->dtype),
                                  .count = task.run.places};
    const gantry_number *records = done->records;
    for (uint32_t rest = self->fields; rest; rest &= rest - 1) {
        task.fields[__builtin_ctz(rest)] = records;
        records += task.cells.places * task.others.places;
    }
    task.item_cells = most(ITEM_RECORDS / task.others.places, 1);
    team_run(self->runtime->team, (size_t)((task.cells.places - 1) / task.item_cells + 1),
             merge_cells, &task);
}
