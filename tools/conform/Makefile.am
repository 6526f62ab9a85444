noinst_LTLIBRARIES += tools/conform/libconform.la
tools_conform_libconform_la_SOURCES = \
	tools/conform/conform.h tools/conform/suite.c tools/conform/trial.c tools/conform/round.c \
	tools/conform/cell.c tools/conform/cell.h \
	tools/conform/twin.c tools/conform/twin.h tools/conform/twin_data.c \
	tools/conform/twin_math.c tools/conform/twin_memory.c tools/conform/twin_products.c \
	tools/conform/cases.c tools/conform/cases.h tools/conform/cases_elementwise.c \
	tools/conform/cases_graphs.c tools/conform/cases_memory.c tools/conform/cases_products.c \
	tools/conform/cases_rows.c tools/conform/cases_windows.c
tools_conform_libconform_la_LIBADD = -lm
