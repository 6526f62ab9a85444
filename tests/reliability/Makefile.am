include tests/fuzz/Makefile.am
