// Stands in for libcuda: one H100 that runs nothing, counts what is loaded, and fails on request.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, TOTAL_BYTES = 1 << 30 };

// Tests read and set these.
int stub_loaded, stub_allocations, stub_capturing, stub_fault;
int (*stub_launch)(const char *ptx, const uint32_t *config, void **params);

static pid_t owner;
// Code must not be unloaded while a launch is queued.
static int queued;

static int put(int *place, int value) { return *place = value, 0; }
static int hand(void **place, void *value) { return *place = value, 0; }
static int load(void **image, const char *ptx) { return stub_loaded++, hand(image, strdup(ptx)); }
static int unload(void *image) { return queued ? 1 : (stub_loaded--, free(image), 0); }

int cuDriverGetVersion(int *version) { return put(version, getenv("STUB_VERSION") ? atoi(getenv("STUB_VERSION")) : 13000); }
int cuInit() { return owner = getpid(), 0; }
int cuGetErrorName(int code, void **text) { return hand(text, code == 700 ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "CUDA_ERROR"); }
int cuGetErrorString(int code, void **text) { return hand(text, "as the stub says"); }
int cuDeviceGetCount(int *count) { return put(count, 1); }
int cuDeviceGet(int *device) { return put(device, 0); }
int cuCtxGetDevice(int *device) { return put(device, 0); }
int cuDeviceGetName(char *name) { return strcpy(name, "Stub H100"), 0; }

int cuDeviceGetAttribute(int *value, int attribute) {
    const int known[100] = {[12] = 65536, [16] = 2, [75] = 9, [97] = 227 * 1024};
    return put(value, attribute < 100 ? known[attribute] : 0);
}

int cuDevicePrimaryCtxRetain(void **context) { return hand(context, &owner); }
int cuCtxGetCurrent(void **context) { return owner == getpid() ? hand(context, &owner) : NOT_INITIALIZED; }
int cuCtxSynchronize() { return queued = 0, stub_fault; }
int cuStreamSynchronize() { return queued = 0, stub_fault; }
int cuStreamIsCapturing(void *stream, int *status) { return put(status, stub_capturing); }
int cuThreadExchangeStreamCaptureMode() { return 0; }
int cuEventCreate(void **event) { return hand(event, &owner); }
int cuEventRecord() { return 0; }
int cuEventDestroy_v2() { return 0; }
int cuStreamWaitEvent() { return 0; }

int cuMemAlloc_v2(void **address, size_t bytes) {
    return bytes > TOTAL_BYTES ? OUT_OF_MEMORY : (stub_allocations++, posix_memalign(address, 256, bytes));
}
int cuMemFree_v2(void *address) { return stub_allocations--, free(address), 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { return *free = *total = TOTAL_BYTES, 0; }
int cuMemsetD8_v2(void *address, unsigned char value, size_t bytes) { return memset(address, value, bytes), 0; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }

// Every handle to code is its text.
int cuLibraryLoadData(void **library, const char *ptx) { return load(library, ptx); }
int cuModuleLoadData(void **module, const char *ptx) { return load(module, ptx); }
int cuLibraryUnload(void *library) { return unload(library); }
int cuModuleUnload(void *module) { return unload(module); }
int cuLibraryGetKernel(void **kernel, void *library) { return hand(kernel, library); }
int cuKernelGetFunction(void **function, void *kernel) { return hand(function, kernel); }
int cuModuleGetFunction(void **function, void *module) { return hand(function, module); }
int cuFuncSetAttribute() { return 0; }
int cuFuncGetAttribute(int *value, int attribute) { return put(value, attribute == 0 ? 1024 : attribute == 4 ? 255 : 0); }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *count) { return put(count, 1); }
int cuOccupancyMaxActiveClusters(int *count) { return put(count, 1); }

int cuLaunchKernelEx(const uint32_t *config, void *function, void **params) {
    return stub_launch ? stub_launch(function, config, params) : (queued = 1, 0);
}

// The map holds its own description, as 32 words.
int cuTensorMapEncodeTiled(uint32_t *map, int type, int rank, uint64_t address, const uint64_t *extents,
                           const uint64_t *strides, const uint32_t *box, void *steps, int interleave, int swizzle) {
    const uint32_t head[] = {address, address >> 32, type, rank, swizzle};
    memcpy(map, head, sizeof head);
    for (int axis = 0; axis < rank; axis++) {
        map[5 + axis] = extents[axis];
        map[10 + axis] = box[axis];
        map[15 + axis] = axis + 1 < rank ? strides[axis] : 0;
    }
    return (uintptr_t)map % 64 != 0;
}
