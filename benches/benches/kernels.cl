// The peers of `kernels.rs`, tuned by hand for its sizes and for NVIDIA's GPUs. They check nothing.

#ifdef WARPS
#define SHUFFLE(x, gap) ({ float y; __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(y) : "f"(x), "r"(gap)); y; })
#define OVER_WARP(x, join) _Pragma("unroll") for (uint gap = 16; gap; gap /= 2) x = join(x, SHUFFLE(x, gap))
#else
#define OVER_WARP(x, join) \
    for (uint gap = 16; gap; gap /= 2) { \
        barrier(CLK_LOCAL_MEM_FENCE); lanes[get_local_id(0)] = x; barrier(CLK_LOCAL_MEM_FENCE); \
        x = join(x, lanes[get_local_id(0) ^ gap]); \
    }
#endif
#define OVER_GROUP(x, join, room) \
    OVER_WARP(x, join); \
    if (get_local_id(0) % 32 == 0) room[get_local_id(0) / 32] = x; \
    barrier(CLK_LOCAL_MEM_FENCE); \
    x = room[0]; \
    for (uint warp = 1; warp < 8; warp++) x = join(x, room[warp])
#define ADD(a, b) ((a) + (b))
#define KERNEL kernel __attribute__((reqd_work_group_size(256, 1, 1))) void
#define FOUR_TIMES _Pragma("unroll") for (uint k = 0; k < 4; k++)

KERNEL axpy(global float4* restrict y, global const float4* restrict x, float a) {
    size_t i = get_global_id(0);
    y[i] += a * x[i];
}

KERNEL stencil(global float4* restrict out, global const float* restrict x) {
    size_t i = get_global_id(0);
    float4 middle = ((global const float4*)x)[i];
    float before = i ? x[4 * i - 1] : middle.x, after = i + 1 < get_global_size(0) ? x[4 * i + 4] : middle.w;
    out[i] = 0.25f * (float4)(before, middle.xyz) + 0.5f * middle + 0.25f * (float4)(middle.yzw, after);
}

// A row of 4,096 stays in its group's registers.
KERNEL rmsnorm(global float4* restrict out, global const float4* restrict x, global const float4* restrict gain) {
    local float lanes[256], room[8];
    size_t first = get_group_id(0) * 1024 + get_local_id(0);
    float4 own[4];
    float squares = 0;
    FOUR_TIMES own[k] = x[first + 256 * k];
    FOUR_TIMES squares += dot(own[k], own[k]);
    OVER_GROUP(squares, ADD, room);
    float scale = rsqrt(squares / 4096 + 1e-5f);
    FOUR_TIMES out[first + 256 * k] = own[k] * scale * gain[get_local_id(0) + 256 * k];
}

KERNEL softmax(global float4* restrict out, global const float4* restrict x) {
    local float lanes[256], greatests[8], totals[8];
    size_t first = get_group_id(0) * 1024 + get_local_id(0);
    float4 own[4];
    float greatest = -INFINITY, total = 0;
    FOUR_TIMES own[k] = x[first + 256 * k];
    FOUR_TIMES greatest = fmax(greatest, fmax(fmax(own[k].x, own[k].y), fmax(own[k].z, own[k].w)));
    OVER_GROUP(greatest, fmax, greatests);
    FOUR_TIMES total += dot(own[k] = exp(own[k] - greatest), (float4)1);
    OVER_GROUP(total, ADD, totals);
    FOUR_TIMES out[first + 256 * k] = own[k] * (1 / total);
}

// A warp for each row of 2,048.
KERNEL product(global float* restrict y, global const uint4* restrict weights, global const float8* restrict x) {
    local float lanes[256];
    size_t row = get_global_id(0) / 32, lane = get_local_id(0) % 32;
    uint4 own[8];
    float sum = 0;
    _Pragma("unroll") for (uint k = 0; k < 8; k++) own[k] = weights[row * 256 + lane + 32 * k];
    _Pragma("unroll") for (uint k = 0; k < 8; k++) {
        float8 w = vload_half8(0, (const half*)&own[k]), v = x[lane + 32 * k];
        sum += dot(w.lo, v.lo) + dot(w.hi, v.hi);
    }
    OVER_WARP(sum, ADD);
    if (lane == 0) y[row] = sum;
}

KERNEL histogram(global const uint* words, ulong count, global uint* counts) {
    local uint table[256];
    table[get_local_id(0)] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (ulong i = get_global_id(0); i < count; i += get_global_size(0)) {
        uint word = words[i];
        FOUR_TIMES atomic_inc(&table[(word >> 8 * k) & 255]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(&counts[get_local_id(0)], table[get_local_id(0)]);
}

kernel void four_args(global uint* sum, global const uint* a, global const uint* b, uint n) {
    if (get_global_id(0) == 0) *sum = *a + *b + n;
}
