// The peers of `main.rs`. Their block sizes were tuned on an H200.

extern "C" __global__ void __launch_bounds__(256) transpose(float* __restrict__ out, const float* __restrict__ in, int rows, int columns) {
    __shared__ float tile[64][65];
    int across = (columns + 63) / 64, top = blockIdx.x / across * 64, left = blockIdx.x % across * 64;
    int x = threadIdx.x % 64, y = threadIdx.x / 64;
#pragma unroll
    for (int k = y; k < y + 64; k += 4)
        if (top + k < rows && left + x < columns) tile[k][x] = in[(top + k) * columns + left + x];
    __syncthreads();
#pragma unroll
    for (int k = y; k < y + 64; k += 4)
        if (left + k < columns && top + x < rows) out[(left + k) * rows + top + x] = tile[x][k];
}

// A block takes 1,024 columns of one row.
extern "C" __global__ void multiply_add(float* __restrict__ out, const float* __restrict__ x, const float* __restrict__ factors,
                                        const float* __restrict__ biases, int columns) {
    int across = (columns + 1023) / 1024, row = blockIdx.x / across, left = blockIdx.x % across * 1024;
    float factor = factors[row];
    x += row * columns, out += row * columns;
    if (columns % 1024 == 0) {
        int at = left / 4 + threadIdx.x;
        float4 a = ((const float4*)x)[at], b = ((const float4*)biases)[at];
        ((float4*)out)[at] = {a.x * factor + b.x, a.y * factor + b.y, a.z * factor + b.z, a.w * factor + b.w};
        return;
    }
    float values[4];
#pragma unroll
    for (int k = 0, at = left + threadIdx.x; k < 4; k++, at += 256) values[k] = at < columns ? x[at] * factor + biases[at] : 0;
#pragma unroll
    for (int k = 0, at = left + threadIdx.x; k < 4; k++, at += 256)
        if (at < columns) out[at] = values[k];
}

// A thread takes eight points of a column, whose neighbours above and below it keeps in registers.
template <bool IS_DEEP> __device__ void diffuse(float* __restrict__ out, const float* __restrict__ in, int planes, int rows, int columns) {
    int across = (columns + 127) / 128, down = (rows + 15) / 16, z = blockIdx.x / across / down;
    int x = blockIdx.x % across * 128 + threadIdx.x % 128, top = blockIdx.x / across % down * 16 + threadIdx.x / 128 * 8;
    if (x >= columns) return;
    int first = (z * rows + top) * columns + x, plane = rows * columns;
    float own[10], sums[8];
#pragma unroll
    for (int k = -1; k < 9; k++) own[k + 1] = top + k >= 0 && top + k < rows ? in[first + k * columns] : 0;
#pragma unroll
    for (int k = 0, at = first; k < 8; k++, at += columns) {
        bool exists = top + k < rows;
        sums[k] = own[k] + own[k + 1] + own[k + 2] + (exists && x > 0 ? in[at - 1] : 0) + (exists && x + 1 < columns ? in[at + 1] : 0);
        if (IS_DEEP) sums[k] += (exists && z > 0 ? in[at - plane] : 0) + (exists && z + 1 < planes ? in[at + plane] : 0);
    }
#pragma unroll
    for (int k = 0; k < 8; k++)
        if (top + k < rows) out[first + k * columns] = sums[k] * (IS_DEEP ? 0.125f : 0.2f);
}

extern "C" __global__ void diffuse_2d(float* out, const float* in, int planes, int rows, int columns) { diffuse<false>(out, in, planes, rows, columns); }
extern "C" __global__ void diffuse_3d(float* out, const float* in, int planes, int rows, int columns) { diffuse<true>(out, in, planes, rows, columns); }

extern "C" __global__ void __launch_bounds__(256) gravity(float* __restrict__ out, const float4* __restrict__ bodies, int count) {
    __shared__ float4 others[256];
    int number = blockIdx.x * 256 + threadIdx.x;
    float4 own = bodies[min(number, count - 1)];
    float3 sum = {0, 0, 0};
    for (int first = 0; first < count; first += 256) {
        __syncthreads();
        others[threadIdx.x] = first + threadIdx.x < count ? bodies[first + threadIdx.x] : float4{0, 0, 0, 0};
        __syncthreads();
#pragma unroll 32
        for (int k = 0; k < 256; k++) {
            float4 other = others[k];
            float x = other.x - own.x, y = other.y - own.y, z = other.z - own.z, inverse;
            asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(fmaf(z, z, fmaf(y, y, fmaf(x, x, 1e-4f)))));
            float pull = other.w * inverse * (inverse * inverse);
            sum.x += x * pull, sum.y += y * pull, sum.z += z * pull;
        }
    }
    if (number < count) out[3 * number] = sum.x, out[3 * number + 1] = sum.y, out[3 * number + 2] = sum.z;
}
