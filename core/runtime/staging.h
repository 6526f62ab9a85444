/* Two pinned buffers between ordinary host memory and a device: the threads fill or empty one while
 * the device's copy queue works on the other. */
#ifndef CORE_RUNTIME_STAGING_H
#define CORE_RUNTIME_STAGING_H

#include "core/runtime/device.h"

enum { STAGING_BYTES = 16 << 20 };

typedef struct staging {
    device *device;
    buffer halves[2];
    gantry_event copied[2];
    int current;
} staging;

/* These two take the device's lock. Closing a zeroed or drained one is safe. */
gantry_status staging_open(staging *stage, device *target, uint64_t half_bytes);
void staging_close(staging *stage);

/* Copies into the current half, on the threads near the device. */
void staging_fill(const staging *stage, const void *from, size_t bytes);

/* The rest need the lock, and staging_drain() before it is given up. */

/* Turns to the other half, once its last copy is done. */
gantry_status staging_take(staging *stage, char **half);

/* Queues `copy` with the current half as its host side. */
gantry_status staging_queue(staging *stage, gantry_copy copy);

/* Does `copy` in chunks, and drains. */
gantry_status staging_copy(staging *stage, const gantry_copy *copy);

/* As device_drain(). */
gantry_status staging_drain(staging *stage, gantry_status status);

#endif
