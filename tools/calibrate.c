#include "tools/command.h"

static json_t *rates_json(const char *name, const gantry_rates *rates)
{
    return json_pack("{ss sf sf sf sf sf sf sf sf}", "name", name, "gb_per_s",
                     rates->bytes_per_second * 1e-9, "exact_gflops", rates->exact_flops * 1e-9,
                     "half_gflops", rates->half_flops * 1e-9, "int8_gflops",
                     rates->int8_flops * 1e-9, "attention_gflops", rates->attention_flops * 1e-9,
                     "group_seconds", rates->group_seconds, "link_gb_per_s",
                     rates->link_bytes_per_second * 1e-9, "link_seconds", rates->link_seconds);
}

static void print_rates(const gantry_device_info *device, const gantry_rates *rates)
{
    printf("%s\n  reading:   %.1f GB/s\n  matmul:    %.0f GFLOP/s exact, %.0f at 16 bits, %.0f at "
           "int8\n"
           "  attention: %.0f GFLOP/s\n  a kernel:  %.2f us\n",
           device->name, rates->bytes_per_second * 1e-9, rates->exact_flops * 1e-9,
           rates->half_flops * 1e-9, rates->int8_flops * 1e-9, rates->attention_flops * 1e-9,
           rates->group_seconds * 1e6);
    if (device->capabilities->kind != GANTRY_DEVICE_CPU) {
        printf("  link:      %.1f GB/s after %.1f us\n", rates->link_bytes_per_second * 1e-9,
               rates->link_seconds * 1e6);
    }
}

gantry_status run_calibrate(invocation *call)
{
    const gantry_runtime_info *info = NULL;
    TRY(parse_options(call, NULL));
    TRY(start_runtime(call));
    TRY(gantry_runtime_describe(call->runtime, &info));
    json_t *devices = json_array();
    gantry_status status = GANTRY_OK;
    for (size_t i = 0; i < info->device_count && status == GANTRY_OK; i++) {
        const gantry_device_info *device = info->devices[i];
        if (!device->selected) {
            continue;
        }
        gantry_rates rates = {.struct_size = sizeof rates};
        show_progress("measuring %s", device->name);
        status = gantry_runtime_calibrate(call->runtime, device->name, &rates);
        clear_progress();
        if (status == GANTRY_OK && call->json) {
            json_add(&devices, rates_json(device->name, &rates));
        } else if (status == GANTRY_OK) {
            print_rates(device, &rates);
        }
    }
    if (status == GANTRY_OK && call->json) {
        return print_json(json_pack("{so}", "devices", devices));
    }
    json_decref(devices);
    return status;
}
