#include <string.h>

__extension__ typedef __int128 wl_wide;
__extension__ typedef unsigned __int128 wl_uwide;

#define WL_REQUIRE(condition) do { if (!(condition)) return CUDA_ERROR_INVALID_VALUE; } while (0)
#define WL_TRY(call) do { CUresult failure = (call); if (failure != CUDA_SUCCESS) return failure; } while (0)

static inline uint64_t wl_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline uint64_t wl_double(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline int wl_is_array(const wl_tensor *t, int rank, int64_t size) {
    for (int axis = 0; axis < rank; axis++)
        if (t->shape[axis] < 0) return 0;
    return t->base % (uint64_t)size == 0;
}

// `whole` asks for rows of whole 16-byte vectors.
static inline int wl_is_descriptor(const wl_tensor *t, int rank, int64_t size, int whole) {
    int empty = 0, aligned = t->base % 16 == 0 && t->strides[rank - 1] == 1;
    for (int axis = 0; axis < rank; axis++) empty |= t->shape[axis] == 0;
    for (int axis = 0; axis < rank - 1; axis++) {
        int64_t stride = t->strides[axis];
        aligned &= stride >= 0 && stride < (INT64_C(1) << 40) / size && stride * size % 16 == 0;
    }
    return wl_is_array(t, rank, 1) && (empty || (aligned && (!whole || t->shape[rank - 1] * size % 16 == 0)));
}

// Axes are in the hardware's order, and strides in bytes. The hardware refuses an empty tensor, so one element at
// `spare` stands in, which the kernel does not touch.
static inline CUresult wl_encode(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, uint64_t base,
                                 uint64_t spare, cuuint64_t *extents, cuuint64_t *strides, const cuuint32_t *box,
                                 CUtensorMapSwizzle swizzle, CUtensorMapFloatOOBfill fill) {
    const cuuint32_t steps[5] = {1, 1, 1, 1, 1};
    int empty = 0;
    for (cuuint32_t axis = 0; axis < rank; axis++) {
        WL_REQUIRE(extents[axis] <= INT32_MAX);
        empty |= extents[axis] == 0;
    }
    for (cuuint32_t axis = 0; empty && axis < rank; axis++) {
        extents[axis] = 1;
        strides[axis] = 16;
    }
    return cuTensorMapEncodeTiled(map, type, rank, (void *)(uintptr_t)(empty ? spare : base), extents, strides, box,
                                  steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                  fill);
}

// `attributes` has room for three.
static inline CUlaunchConfig wl_configure(CUlaunchAttribute *attributes, int programmatic, int cooperative) {
    CUlaunchConfig config;
    memset(&config, 0, sizeof config);
    memset(attributes, 0, 3 * sizeof *attributes);
    config.gridDimX = WL_CLUSTER;
    config.blockDimX = WL_THREADS;
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
    config.sharedMemBytes = WL_SHARED_BYTES;
    config.attrs = attributes;
    if (WL_CLUSTER > 1) {
        CUlaunchAttribute *cluster = &attributes[config.numAttrs++];
        cluster->id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        cluster->value.clusterDim.x = WL_CLUSTER;
        cluster->value.clusterDim.y = cluster->value.clusterDim.z = 1;
    }
    if (programmatic) {
        attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        attributes[config.numAttrs++].value.programmaticStreamSerializationAllowed = 1;
    }
    if (cooperative) {
        attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
        attributes[config.numAttrs++].value.cooperative = 1;
    }
    return config;
}

static inline CUresult wl_prepare(wl_kernel *kernel, const char *entry) {
    CUlaunchAttribute attributes[3];
    CUlaunchConfig config = wl_configure(attributes, 0, 0);
    CUdevice device;
    int registers, count, multiprocessors;
    WL_TRY(cuModuleGetFunction(&kernel->function, kernel->module, entry));
    WL_TRY(cuFuncSetAttribute(kernel->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, WL_SHARED_BYTES));
    // Roles trade registers within the block's pool, and would wait for ever for any that it lacks.
    WL_TRY(cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, kernel->function));
    if ((registers + 7) / 8 * 8 < WL_REGISTERS) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    if (WL_CLUSTER > 8) WL_TRY(cuFuncSetAttribute(kernel->function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
    if (WL_CLUSTER > 1) {
        WL_TRY(cuOccupancyMaxActiveClusters(&count, kernel->function, &config));
        kernel->resident_blocks = (uint32_t)count * WL_CLUSTER;
    } else {
        WL_TRY(cuCtxGetDevice(&device));
        WL_TRY(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
        WL_TRY(cuOccupancyMaxActiveBlocksPerMultiprocessor(&count, kernel->function, WL_THREADS, WL_SHARED_BYTES));
        kernel->resident_blocks = (uint32_t)(count * multiprocessors);
    }
    return kernel->resident_blocks ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
}

static inline CUresult wl_open(wl_kernel *kernel, const char *ptx, const char *entry) {
    CUresult status;
    memset(kernel, 0, sizeof *kernel);
    WL_TRY(cuModuleLoadData(&kernel->module, ptx));
    status = wl_prepare(kernel, entry);
    if (status != CUDA_SUCCESS) {
        cuModuleUnload(kernel->module);
        memset(kernel, 0, sizeof *kernel);
    }
    return status;
}
