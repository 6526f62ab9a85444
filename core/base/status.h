#ifndef CORE_BASE_STATUS_H
#define CORE_BASE_STATUS_H

#include <gantry/gantry.h>

enum { MESSAGE_BYTES = 1024 };

/* Returns a failure from the enclosing function. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        gantry_status tried = (call);                                                              \
        if (tried != GANTRY_OK) {                                                                  \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

/* A macro, so that static analysis sees which status comes back. */
#define FAIL(status, ...) ((void)gantry_fail((status), __VA_ARGS__), (status))

#define OUT_OF_MEMORY() FAIL(GANTRY_ERROR_MEMORY, "out of host memory")

#define REQUIRE(argument)                                                                          \
    do {                                                                                           \
        if ((argument) == NULL) {                                                                  \
            return FAIL(GANTRY_ERROR_ARGUMENT, "%s: %s is NULL", __func__, #argument);             \
        }                                                                                          \
    } while (0)

/* For a struct that the caller sized. */
#define REQUIRE_SIZED(argument)                                                                    \
    do {                                                                                           \
        REQUIRE(argument);                                                                         \
        if ((argument)->struct_size < sizeof *(argument)) {                                        \
            return FAIL(GANTRY_ERROR_ARGUMENT, "%s: %s->struct_size is not set", __func__,         \
                        #argument);                                                                \
        }                                                                                          \
    } while (0)

#endif
