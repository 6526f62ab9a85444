/* Random graphs with named sizes, views and several states, pinned at random over three devices,
 * against the same graphs at plain sizes. */
#ifndef TESTS_CORE_MIXES_H
#define TESTS_CORE_MIXES_H

#include "tests/core/fixtures.h"

/* The third device is the CPU. Both schedulers are new. */
void assert_mix_runs_like_plain(int number, gantry_scheduler *mixed, const char *first,
                                const char *second, gantry_scheduler *plain);

#endif
