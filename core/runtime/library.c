#include "core/runtime/library.h"

#include "core/base/status.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The linker's name for this library's own header. */
extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

/* Touching a segment that lies past the end of its file raises SIGBUS. */
static bool is_complete(int file, const ElfW(Ehdr) * header, uint64_t size)
{
    for (uint64_t i = 0; i < header->e_phnum; i++) {
        ElfW(Phdr) segment;
        off_t place = (off_t)(header->e_phoff + i * sizeof segment);
        if (pread(file, &segment, sizeof segment, place) != sizeof segment ||
            segment.p_offset > size || segment.p_filesz > size - segment.p_offset) {
            return false;
        }
    }
    return true;
}

static gantry_status inspect(int file)
{
    struct stat facts;
    ElfW(Ehdr) header;
    if (fstat(file, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        return FAIL(GANTRY_ERROR_FILE, "it is not a regular file");
    }
    if (read(file, &header, sizeof header) != sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
        return FAIL(GANTRY_ERROR_FILE, "it is not a library");
    }
    if (memcmp(header.e_ident, __ehdr_start.e_ident, EI_VERSION) != 0 ||
        header.e_machine != __ehdr_start.e_machine) {
        return FAIL(GANTRY_ERROR_FILE, "it is built for another architecture");
    }
    return is_complete(file, &header, (uint64_t)facts.st_size)
               ? GANTRY_OK
               : FAIL(GANTRY_ERROR_FILE, "it is truncated");
}

gantry_status library_open(const char *path, void **library)
{
    /* Opening a named pipe would wait for a writer. Where open() fails, dlopen() tells why. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file >= 0) {
        gantry_status status = inspect(file);
        close(file);
        TRY(status);
    }
    *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return *library ? GANTRY_OK : FAIL(GANTRY_ERROR_FILE, "%s", dlerror());
}
