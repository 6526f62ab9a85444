#include "plugins/cpu/kernels/vector.h"

void PER_ISA(cpu_add_kernels)(cpu_kernels *kernels)
{
    PER_ISA(cpu_add_conversions)(kernels);
    PER_ISA(cpu_add_elementwise)(kernels);
    PER_ISA(cpu_add_rows)(kernels);
    PER_ISA(cpu_add_summary)(kernels);
    PER_ISA(cpu_add_float_products)(kernels);
    PER_ISA(cpu_add_int8_products)(kernels);
    PER_ISA(cpu_add_other_products)(kernels);
    PER_ISA(cpu_add_panel_products)(kernels);
    PER_ISA(cpu_add_winograd)(kernels);
}
