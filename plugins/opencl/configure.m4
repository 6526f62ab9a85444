GANTRY_GPU_PLUGIN([opencl], [OPENCL], [the OpenCL headers], [], [
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>])
