// Times cudaMemcpy of 1 GiB of ordinary memory, each way.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

static void check(cudaError_t status) {
    if (status != cudaSuccess) {
        std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
        std::exit(1);
    }
}

static double median_ms(void* target, const void* source, size_t bytes, cudaMemcpyKind kind) {
    std::vector<double> times;
    for (int run = 0; run < 7; run++) {
        auto start = std::chrono::steady_clock::now();
        check(cudaMemcpy(target, source, bytes, kind));
        check(cudaDeviceSynchronize());
        times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    }
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
}

int main() {
    const size_t bytes = size_t(1) << 30;
    std::vector<unsigned char> source(bytes, 7), target(bytes, 1);
    void* device;
    check(cudaMalloc(&device, bytes));
    std::printf("memcpy_upload_ms %.3f\n", median_ms(device, source.data(), bytes, cudaMemcpyHostToDevice));
    std::printf("memcpy_download_ms %.3f\n", median_ms(target.data(), device, bytes, cudaMemcpyDeviceToHost));
    check(cudaFree(device));
    return source == target ? 0 : 1;
}
