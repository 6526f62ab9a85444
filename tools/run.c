/* Runs an ONNX model once, from .npy files to .npy files. */
#include "tools/command.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>

static gantry_status make_folders(const char *folder)
{
    char path[PATH_MAX];
    for (size_t end = 1; end <= strlen(folder) && end < sizeof path; end++) {
        snprintf(path, end + 1, "%s", folder);
        if ((folder[end] == '/' || folder[end] == '\0') && mkdir(path, 0777) != 0 &&
            errno != EEXIST) {
            return gantry_fail(GANTRY_ERROR_FILE, "cannot make %s: %s", path, strerror(errno));
        }
    }
    return GANTRY_OK;
}

/* A name comes from the file, so it must not lead out of the folder, or to another output's file.
 */
static gantry_status output_path(const char *folder, const char *name, char path[PATH_MAX])
{
    int length = snprintf(path, PATH_MAX, "%s/", folder);
    for (const uint8_t *at = (const uint8_t *)name; *at != '\0' && length < PATH_MAX - 4; at++) {
        bool is_plain = *at >= ' ' && *at != '/' && *at != '%' && *at != 0x7f;
        length +=
            is_plain ? sprintf(path + length, "%c", *at) : sprintf(path + length, "%%%02X", *at);
    }
    if (length >= PATH_MAX - 4) {
        return gantry_fail(GANTRY_ERROR_FILE, "the path for the output '%.80s' is too long", name);
    }
    sprintf(path + length, ".npy");
    return GANTRY_OK;
}

static gantry_status write_outputs(const invocation *call, const char *folder,
                                   const gantry_tensor_info *const *outputs, json_t **list)
{
    const gantry_onnx_info *info = gantry_onnx_describe(call->onnx.model);
    TRY(make_folders(folder));
    for (size_t i = 0; i < info->output_count; i++) {
        const gantry_tensor_info *output = outputs[i];
        char path[PATH_MAX];
        TRY(output_path(folder, info->output_names[i], path));
        TRY(write_array(path, output->dtype, output->rank, output->shape, output->data));
        json_t *entry = array_json(info->output_names[i], output);
        json_object_set_new(entry, "path", json_text(path));
        json_add(list, entry);
        if (!call->json) {
            print_array("Wrote", path, output);
        }
    }
    return GANTRY_OK;
}

gantry_status run_run(invocation *call)
{
    const onnx_job *job = &call->onnx;
    const char *folder = "";
    const command_option options[] = {
        ONNX_OPTIONS(call),
        {"output-dir", "DIR", "where to write NAME.npy for each output", 'o', .text = &folder},
        {0},
    };
    TRY(parse_options(call, options));
    if (*folder == '\0') {
        return gantry_fail(WRONG_USAGE, "run needs --output-dir");
    }
    const gantry_tensor_info *const *outputs = NULL;
    TRY(start_onnx(call, 0));
    TRY(gantry_onnx_session_run(job->session, job->input_count, job->inputs, &outputs));
    json_t *list = json_array();
    gantry_status status = write_outputs(call, folder, outputs, &list);
    if (status == GANTRY_OK && call->json) {
        return print_json(json_pack("{so}", "outputs", list));
    }
    json_decref(list);
    return status;
}
