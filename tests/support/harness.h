/* What the test programs share. A program defines test_suite() and links the harness, whose main()
 * runs each test in a process of its own, without inherited GANTRY_* variables, and ends with the
 * line "NAME: N passed, N failed, N skipped". */
#ifndef GANTRY_TESTS_HARNESS_H
#define GANTRY_TESTS_HARNESS_H

#include <check.h>
#include <gantry/gantry.h>

Suite *test_suite(void);

#define ck_assert_ok(call) test_check_status(__FILE__, __LINE__, #call, (call), GANTRY_OK, NULL)

/* The call gives this status, and a message that contains `text`. */
#define ck_assert_fails(call, status, text)                                                        \
    test_check_status(__FILE__, __LINE__, #call, (call), (status), (text))

void test_check_status(const char *file, int line, const char *call, gantry_status actual,
                       gantry_status expected, const char *text);

/* Ends the running test and counts it as skipped. For tests and checked fixtures. */
_Noreturn void test_skip(const char *format, ...) GANTRY_PRINTF(1, 2);

/* The running test's own folder, empty at first. It is kept only if the program fails. */
const char *test_folder(void);

/* The path of a file in test_folder(), valid until the test's end. */
const char *test_path(const char *name);

#endif
