#include "core/runtime/team.h"

#include "core/base/log.h"
#include "core/base/status.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    CACHE_LINE = 128, /* two lines, since processors fetch them in pairs */
    /* An idle worker soon offers its core to any thread that wants it, and sleeps once the gap is
     * longer than those between a model's kernels or tokens. */
    YIELD_AFTER_NS = 5000,
    SLEEP_AFTER_NS = 500000
};

typedef struct member {
    alignas(CACHE_LINE) _Atomic uint64_t share; /* unclaimed items: end << 32 | first */
    team *team;
    pthread_t thread;
    unsigned cpu; /* one of those that it runs on */
} member;

struct team {
    /* The loop. A worker reads it only while it holds an item, which keeps the loop from ending. */
    alignas(CACHE_LINE) atomic_size_t loops;
    gantry_task *task;
    void *context;
    size_t first_item;
    int size;
    atomic_bool stopping;
    _Atomic(hwloc_obj_t) node; /* if set, workers elsewhere sit the loop out */

    alignas(CACHE_LINE) atomic_size_t unfinished;
    atomic_bool caller_asleep;

    alignas(CACHE_LINE) atomic_bool busy;
    atomic_int sleepers;
    int started; /* members that run, the caller included; 0 before the first loop */
    const topology *machine;
    pthread_mutex_t lock;
    pthread_cond_t loop_started;
    pthread_cond_t loop_finished;
    member members[];
};

/* Spins until `*word` equals `value`, or differs from it; false if it is time to sleep instead. */
static bool spin(const atomic_size_t *word, size_t value, bool until_equal, bool may_yield)
{
    for (uint64_t start = 0;;) {
        for (int i = 0; i < 32; i++) {
            if ((atomic_load(word) == value) == until_equal) {
                return true;
            }
#if defined(__x86_64__)
            __builtin_ia32_pause();
#elif defined(__aarch64__)
            __asm__ volatile("yield");
#endif
        }
        uint64_t now = nanoseconds();
        start = start ? start : now;
        if (now - start > SLEEP_AFTER_NS) {
            return false;
        }
        if (may_yield && now - start > YIELD_AFTER_NS) {
            sched_yield();
        }
    }
}

static void wake(team *workers, pthread_cond_t *condition)
{
    pthread_mutex_lock(&workers->lock);
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_broadcast(condition);
}

/* The owner takes from the front and others from the back, so that its reading stays sequential. */
static bool claim(member *owner, bool from_front, size_t *item)
{
    uint64_t share = atomic_load_explicit(&owner->share, memory_order_relaxed);
    while ((uint32_t)share < share >> 32) {
        uint64_t rest = from_front ? share + 1 : share - (UINT64_C(1) << 32);
        if (atomic_compare_exchange_weak(&owner->share, &share, rest)) {
            *item = from_front ? (uint32_t)share : rest >> 32;
            return true;
        }
    }
    return false;
}

static void take_part(team *workers, int self)
{
    for (int offset = 0; offset < workers->size; offset++) {
        int owner = self + offset - (self + offset < workers->size ? 0 : workers->size);
        size_t done = 0;
        for (size_t item; claim(&workers->members[owner], owner == self, &item); done++) {
            workers->task(workers->context, workers->first_item + item, self);
        }
        if (done && atomic_fetch_sub(&workers->unfinished, done) == done) {
            if (atomic_load(&workers->caller_asleep)) {
                wake(workers, &workers->loop_finished);
            }
            return;
        }
    }
}

static void *work(void *argument)
{
    member *self = argument;
    team *workers = self->team;
    int index = (int)(self - workers->members);

    for (;;) {
        size_t seen = atomic_load(&workers->loops);
        if (atomic_load(&workers->stopping)) {
            return NULL;
        }
        hwloc_obj_t node = atomic_load_explicit(&workers->node, memory_order_relaxed);
        if (!node || hwloc_bitmap_isset(node->cpuset, self->cpu)) {
            take_part(workers, index);
        }
        if (!spin(&workers->loops, seen, false, true)) {
            pthread_mutex_lock(&workers->lock);
            atomic_fetch_add(&workers->sleepers, 1);
            while (atomic_load(&workers->loops) == seen) {
                pthread_cond_wait(&workers->loop_started, &workers->lock);
            }
            atomic_fetch_sub(&workers->sleepers, 1);
            pthread_mutex_unlock(&workers->lock);
        }
    }
}

bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    /* The host program's signals are not for our threads, but faults of their own are. */
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGPROF);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (started) {
        pthread_setname_np(*thread, name);
    }
    return started;
}

/* If the system refuses a thread, the others do its share. Placement only helps speed, so a refusal
 * of that is no error either. */
static void start_workers(team *workers)
{
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    for (workers->started = 1; workers->started < workers->size; workers->started++) {
        member *next = &workers->members[workers->started];
        bool is_placed =
            cpus && topology_member_cpus(workers->machine, workers->started, workers->size, cpus);
        next->team = workers;
        next->cpu = is_placed ? (unsigned)hwloc_bitmap_first(cpus) : 0;
        if (!thread_start(&next->thread, "gantry-worker", work, next)) {
            break;
        }
        if (is_placed) {
            hwloc_set_thread_cpubind(workers->machine->machine, next->thread, cpus, 0);
        }
    }
    hwloc_bitmap_free(cpus);
}

static void announce(team *workers)
{
    atomic_fetch_add(&workers->loops, 1);
    if (atomic_load(&workers->sleepers)) {
        wake(workers, &workers->loop_started);
    }
}

static void run_loop(team *workers, uint64_t count)
{
    atomic_store_explicit(&workers->unfinished, count, memory_order_relaxed);
    uint64_t size = (uint64_t)workers->size;
    for (uint64_t i = 0, first = 0; i < size; i++) {
        uint64_t end = ((i + 1) * count + size - 1) / size;
        atomic_store_explicit(&workers->members[i].share, end << 32 | first, memory_order_release);
        first = end;
    }
    announce(workers);
    take_part(workers, 0);
    /* The caller never yields: a rival would keep the core for a whole time slice. */
    if (!spin(&workers->unfinished, 0, true, false)) {
        pthread_mutex_lock(&workers->lock);
        atomic_store(&workers->caller_asleep, true);
        while (atomic_load(&workers->unfinished)) {
            pthread_cond_wait(&workers->loop_finished, &workers->lock);
        }
        atomic_store(&workers->caller_asleep, false);
        pthread_mutex_unlock(&workers->lock);
    }
}

void team_run_near(team *workers, hwloc_obj_t node, size_t count, gantry_task *task, void *context)
{
    if (count < 2 || workers->size < 2 || atomic_exchange(&workers->busy, true)) {
        for (size_t item = 0; item < count; item++) {
            task(context, item, 0);
        }
        return;
    }
    atomic_store_explicit(&workers->node, node, memory_order_relaxed);
    if (!workers->started) {
        start_workers(workers);
    }
    workers->task = task;
    workers->context = context;
    for (size_t first = 0; first < count; first += UINT32_MAX) {
        workers->first_item = first;
        run_loop(workers, smaller(count - first, UINT32_MAX));
    }
    atomic_store_explicit(&workers->busy, false, memory_order_release);
}

void team_run(team *workers, size_t count, gantry_task *task, void *context)
{
    team_run_near(workers, NULL, count, task, context);
}

void team_start(team *workers)
{
    if (!atomic_exchange(&workers->busy, true)) {
        if (!workers->started) {
            start_workers(workers);
        }
        atomic_store(&workers->busy, false);
    }
}

gantry_status team_create(const topology *machine, int threads, team **created)
{
    size_t bytes = sizeof(team) + (size_t)threads * sizeof(member);
    team *workers = aligned_alloc(CACHE_LINE, bytes);
    if (!workers) {
        return OUT_OF_MEMORY();
    }
    memset(workers, 0, bytes);
    workers->size = threads;
    workers->machine = machine;
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->loop_started, NULL);
    pthread_cond_init(&workers->loop_finished, NULL);
    *created = workers;
    return GANTRY_OK;
}

void team_stop(team *workers)
{
    if (!workers) {
        return;
    }
    atomic_store(&workers->busy, true);
    atomic_store(&workers->stopping, true);
    announce(workers);
    for (int i = 1; i < workers->started; i++) {
        pthread_join(workers->members[i].thread, NULL);
    }
}
