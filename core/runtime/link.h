/* Direct transports between the memories of two devices. */
#ifndef CORE_RUNTIME_LINK_H
#define CORE_RUNTIME_LINK_H

#include "core/runtime/device.h"

/* One piece of memory, as the sender and the receiver see it. */
typedef struct bridge {
    buffer ends[2];
} bridge;

/* These two take the devices' locks. A bridge needs closing even if it failed to open. */
gantry_status bridge_open(device *from, device *to, gantry_transport transport, uint64_t bytes,
                          bridge *opened);
void bridge_close(bridge *opened);

/* The direct transport that two open devices offer and that has carried a test pattern, since some
 * drivers claim one and deliver zeros; else staging. Each pair is tested once. */
gantry_transport link_choose(device *from, device *to);

#endif
