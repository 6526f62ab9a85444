#include "models/files/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static gantry_status map_descriptor(int descriptor, span *bytes)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
        return FAIL(GANTRY_ERROR_FILE, "not a regular file");
    }
    if (status.st_size == 0) {
        return FAIL(GANTRY_ERROR_FILE, "the file is empty");
    }
    void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED) {
        gantry_status cause = errno == ENOMEM ? GANTRY_ERROR_MEMORY : GANTRY_ERROR_FILE;
        return FAIL(cause, "cannot map the file: %s", strerror(errno));
    }
    *bytes = (span){data, (size_t)status.st_size};
    return GANTRY_OK;
}

static gantry_status map_path(const char *path, span *bytes)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        return FAIL(GANTRY_ERROR_FILE, "%s", strerror(errno));
    }
    gantry_status status = map_descriptor(descriptor, bytes);
    close(descriptor);
    return status;
}

gantry_status mapping_open(const char *path, mapping **file)
{
    mapping *opened = calloc(1, sizeof *opened);
    if (opened == NULL) {
        return FAIL_MEMORY("a mapping");
    }
    atomic_init(&opened->references, 1);
    gantry_status status = map_path(path, &opened->bytes);
    if (status == GANTRY_OK && span_starts_with(opened->bytes, "version https://git-lfs")) {
        status = FAIL(GANTRY_ERROR_FILE, "a Git LFS pointer; fetch the file with git lfs pull");
    }
    if (status != GANTRY_OK) {
        mapping_release(opened);
        return status;
    }
    *file = opened;
    return GANTRY_OK;
}

mapping *mapping_retain(mapping *file)
{
    atomic_fetch_add(&file->references, 1);
    return file;
}

void mapping_release(void *file)
{
    mapping *self = file;
    if (self == NULL || atomic_fetch_sub(&self->references, 1) > 1) {
        return;
    }
    if (self->bytes.data != NULL) {
        munmap((void *)self->bytes.data, self->bytes.size);
    }
    free(self);
}

bool path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

gantry_status path_join(const char *folder, const char *name, char path[PATH_MAX])
{
    if (snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX) {
        return FAIL(GANTRY_ERROR_FILE, "the path is too long");
    }
    return GANTRY_OK;
}

bool folder_has(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat status;
    /* A dangling link counts, so that opening it reports the cause. */
    return path_join(folder, name, path) == GANTRY_OK && lstat(path, &status) == 0;
}

const char *folder_tokenizer(const char *folder)
{
    static const char *const names[] = {"tokenizer.json", "tokenizer.model", "vocab.json",
                                        "tekken.json"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (folder_has(folder, names[i])) {
            return names[i];
        }
    }
    return NULL;
}

gantry_status path_inside(const char *folder, span name, char path[PATH_MAX])
{
    char entry[NAME_MAX + 1] = "";
    memcpy(entry, name.data, name.size < NAME_MAX ? name.size : NAME_MAX);
    if (strcspn(entry, "/") != name.size || strspn(entry, ".") == name.size) {
        return FAIL(GANTRY_ERROR_FILE, "\"%.*s\" is not the name of a file in the model's folder",
                    SHOW(name));
    }
    return path_join(folder, entry, path);
}

gantry_status folder_resolve(const char *folder, char resolved[PATH_MAX])
{
    const char *branch = "refs/main";
    if (folder_has(folder, "config.json") || !folder_has(folder, branch)) {
        return path_join(folder, ".", resolved);
    }
    char path[PATH_MAX];
    mapping *file = NULL;
    TRY(path_join(folder, branch, path));
    TRY(within(branch, mapping_open(path, &file)));
    span commit = file->bytes;
    while (commit.size > 0 && (uint8_t)commit.data[commit.size - 1] <= ' ') {
        commit.size--;
    }
    gantry_status status = path_join(folder, "snapshots", path);
    status = status == GANTRY_OK ? path_inside(path, commit, resolved) : status;
    mapping_release(file);
    return within(branch, status);
}
