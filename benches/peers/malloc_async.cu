// Times a warm cudaMallocAsync and cudaFreeAsync of 4 KiB, from a pool that never gives memory back.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

static void check(cudaError_t status) {
    if (status != cudaSuccess) {
        std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
        std::exit(1);
    }
}

int main() {
    cudaStream_t stream;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    cudaMemPool_t pool;
    check(cudaDeviceGetDefaultMemPool(&pool, 0));
    uint64_t keep_all = UINT64_MAX;
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));

    const int pairs = 100000;
    std::vector<double> times;
    for (int run = 0; run < 9; run++) {
        auto start = std::chrono::steady_clock::now();
        for (int pair = 0; pair < pairs; pair++) {
            void* block;
            check(cudaMallocAsync(&block, 4096, stream));
            check(cudaFreeAsync(block, stream));
        }
        check(cudaStreamSynchronize(stream));
        times.push_back(std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count());
    }
    // The median leaves out the first, cold run.
    std::sort(times.begin(), times.end());
    std::printf("malloc_async_pair_ns %.1f\n", times[times.size() / 2] / pairs);
    check(cudaStreamDestroy(stream));
}
