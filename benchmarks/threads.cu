// The kernels of examples/threads, statement for statement, with a C function that launches each.

#include <cooperative_groups.h>

namespace cg = cooperative_groups;

constexpr int TILE = 32, ROWS = 8, BLOCK = 256, BINS = 32768, CLUSTER = 4;
constexpr float SOFTENING = 0.01f;

static int cdiv(int a, int b) { return (a + b - 1) / b; }

// `rsqrtf` also scales subnormal arguments, which `wl.rsqrt` does not, and that would be three more instructions.
__device__ float plain_rsqrt(float x) {
    asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

__global__ void total(const float* __restrict__ x, float* __restrict__ out, int n) {
    float acc = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) acc += x[i];
    for (int distance = 16; distance > 0; distance /= 2) acc += __shfl_down_sync(~0u, acc, distance);
    if (threadIdx.x % 32 == 0) atomicAdd(out, acc);
}

template <int PADDING>
__global__ void transpose(const float* __restrict__ a, float* __restrict__ out, int rows, int columns) {
    __shared__ float tile[TILE][TILE + PADDING];
    int x = threadIdx.x, y = threadIdx.y, top = blockIdx.y * TILE, left = blockIdx.x * TILE;
    for (int j = 0; j < TILE; j += ROWS)
        if (top + y + j < rows && left + x < columns) tile[y + j][x] = a[(top + y + j) * columns + left + x];
    __syncthreads();
    for (int j = 0; j < TILE; j += ROWS)
        if (left + y + j < columns && top + x < rows) out[(left + y + j) * rows + top + x] = tile[x][y + j];
}

__global__ void matmul(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int rows,
                       int inner, int columns) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float acc = 0;
    for (int start = 0; start < inner; start += TILE) {
        a_tile[y][x] = row < rows && start + x < inner ? a[row * inner + start + x] : 0;
        b_tile[y][x] = start + y < inner && column < columns ? b[(start + y) * columns + column] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; k++) acc += a_tile[y][k] * b_tile[k][x];
        __syncthreads();
    }
    if (row < rows && column < columns) c[row * columns + column] = acc;
}

__global__ void __cluster_dims__(CLUSTER, 1, 1) histogram(const int* __restrict__ values, int* __restrict__ counts, int n) {
    constexpr int OWN = BINS / CLUSTER;
    __shared__ int bins[OWN];
    cg::cluster_group cluster = cg::this_cluster();
    for (int i = threadIdx.x; i < OWN; i += blockDim.x) bins[i] = 0;
    cluster.sync();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {
        int value = min(max(values[i], 0), BINS - 1);
        atomicAdd(cluster.map_shared_rank(bins, value / OWN) + value % OWN, 1);
    }
    cluster.sync();
    for (int i = threadIdx.x; i < OWN; i += blockDim.x)
        if (bins[i] > 0) atomicAdd(counts + cluster.block_rank() * OWN + i, bins[i]);
}

__global__ void step(const float4* __restrict__ bodies, float3* __restrict__ velocities, float4* __restrict__ moved,
                     int n, float dt) {
    __shared__ float4 batch[BLOCK];
    int t = threadIdx.x, i = blockIdx.x * BLOCK + t;
    float4 own = i < n ? bodies[i] : float4{};
    float3 acceleration{};
    for (int start = 0; start < n; start += BLOCK) {
        batch[t] = start + t < n ? bodies[start + t] : float4{};
        __syncthreads();
        for (int j = 0; j < BLOCK; j++) {
            float4 body = batch[j];
            float3 offset{body.x - own.x, body.y - own.y, body.z - own.z};
            float inverse = plain_rsqrt(SOFTENING + offset.x * offset.x + offset.y * offset.y + offset.z * offset.z);
            float pull = body.w * inverse * inverse * inverse;
            acceleration.x += offset.x * pull, acceleration.y += offset.y * pull, acceleration.z += offset.z * pull;
        }
        __syncthreads();
    }
    if (i < n) {
        float3 v = velocities[i];
        velocities[i] = v = {v.x + acceleration.x * dt, v.y + acceleration.y * dt, v.z + acceleration.z * dt};
        moved[i] = {own.x + v.x * dt, own.y + v.y * dt, own.z + v.z * dt, own.w};
    }
}

extern "C" {

void launch_total(cudaStream_t stream, float* x, float* out, int n, int blocks, int threads) {
    total<<<blocks, threads, 0, stream>>>(x, out, n);
}

void launch_transpose(cudaStream_t stream, float* a, float* out, int rows, int columns, int padding) {
    auto kernel = padding ? transpose<1> : transpose<0>;
    kernel<<<dim3(cdiv(columns, TILE), cdiv(rows, TILE)), dim3(TILE, ROWS), 0, stream>>>(a, out, rows, columns);
}

void launch_matmul(cudaStream_t stream, float* a, float* b, float* c, int n) {
    matmul<<<dim3(cdiv(n, TILE), cdiv(n, TILE)), dim3(TILE, TILE), 0, stream>>>(a, b, c, n, n, n);
}

void launch_histogram(cudaStream_t stream, int* values, int* counts, int n, int blocks, int threads) {
    histogram<<<blocks, threads, 0, stream>>>(values, counts, n);
}

void launch_step(cudaStream_t stream, float4* bodies, float3* velocities, float4* moved, int n, float dt) {
    step<<<cdiv(n, BLOCK), BLOCK, 0, stream>>>(bodies, velocities, moved, n, dt);
}
}
