// What a careful user of the CUDA runtime would write for each case of `main.rs`, which builds this file twice: as a
// library whose loops it times, and as a program that runs to its first result.

#include <cstdint>
#include <cstdio>
#include <cstdlib>

static void check(cudaError_t status) {
    if (status != cudaSuccess) {
        std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
        std::exit(1);
    }
}

__global__ void add(uint32_t* sum, const uint32_t* a, const uint32_t* b, uint32_t n) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    sum[i] = a[i] + b[i] + n;
}

// From Hopper on, the next launch may start before this one ends.
__global__ void add_early(uint32_t* sum, const uint32_t* a, const uint32_t* b, uint32_t n) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
    cudaTriggerProgrammaticLaunchCompletion();
#endif
    sum[i] = a[i] + b[i] + n;
}

static cudaStream_t stream;
static uint32_t* memory;

static cudaGraphExec_t capture(uint32_t count, bool overlaps) {
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {1, 1, 0, stream, &early, overlaps};
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    for (uint32_t i = 0; i < count; i++) {
        check(cudaLaunchKernelEx(&config, overlaps ? add_early : add, memory, memory + 64, memory + 128, i));
    }
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiate(&executable, graph));
    check(cudaGraphDestroy(graph));
    return executable;
}

// Each of these gives the last result on the device, which `main.rs` checks.
extern "C" {

uint32_t read_first() {
    uint32_t value;
    check(cudaMemcpyAsync(&value, memory, 4, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
    return value;
}

void start(size_t bytes) {
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cudaMalloc(&memory, bytes));
    check(cudaMemsetAsync(memory, 0, bytes, stream));
}

void keep_pool_memory() {
    cudaMemPool_t pool;
    uint64_t all = UINT64_MAX;
    check(cudaDeviceGetDefaultMemPool(&pool, 0));
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &all));
}

uint32_t launch(uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        add<<<1, 1, 0, stream>>>(memory, memory + 64, memory + 128, i);
        check(cudaGetLastError());
    }
    return read_first();
}

uint32_t launch_and_read(uint32_t count) {
    uint32_t value = 0;
    for (uint32_t i = 0; i < count; i++) {
        add<<<1, 1, 0, stream>>>(memory, memory + 64, memory + 128, i);
        value = read_first();
    }
    return value;
}

uint32_t temporary(uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        uint32_t* block;
        check(cudaMallocAsync(&block, 4096, stream));
        add<<<1, 1, 0, stream>>>(i + 1 < count ? block : memory, memory + 64, memory + 128, i);
        check(cudaFreeAsync(block, stream));
    }
    return read_first();
}

// A graph that is captured once and never changes.
uint32_t replay(uint32_t count) {
    static cudaGraphExec_t executable = capture(count, false);
    check(cudaGraphLaunch(executable, stream));
    return read_first();
}

// The same with programmatic dependent launch, which needs compute capability 9.0.
uint32_t replay_overlapped(uint32_t count) {
    static cudaGraphExec_t executable = capture(count, true);
    check(cudaGraphLaunch(executable, stream));
    return read_first();
}

void upload(const void* source, size_t bytes) {
    check(cudaMemcpyAsync(memory, source, bytes, cudaMemcpyHostToDevice, stream));
    check(cudaStreamSynchronize(stream));
}

void download(void* target, size_t bytes) {
    check(cudaMemcpyAsync(target, memory, bytes, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
}
}

int main() {
    start(1024);
    std::printf("%u\n", launch(8));
    std::fflush(stdout);
}
