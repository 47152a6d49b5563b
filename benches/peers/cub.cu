// The peer of `benches/algorithms.rs`: CUB on 2^28 random u32. Prints `NAME_ms N` for each algorithm.
//
//     nvcc -O3 -std=c++17 -arch=native cub.cu -o cub && ./cub
//
// Each time is the median, on the host's clock, of one call and the wait for it, as in the Rust benchmark. A sum and a
// partition's count are copied to the host. CUB's temporary storage is allocated beforehand, and not timed.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

#include <cub/cub.cuh>
#include <thrust/execution_policy.h>
#include <thrust/fill.h>

constexpr int LEN = 1 << 28;
constexpr size_t BYTES = size_t{LEN} * sizeof(uint32_t);

static void require(bool holds, const char* fault) {
    if (holds) return;
    std::fprintf(stderr, "cub: %s\n", fault);
    std::exit(1);
}

static void check(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

template <typename T> static T* allocate(size_t len) {
    T* memory;
    check(cudaMalloc(&memory, len * sizeof(T)));
    return memory;
}

template <typename T> static T* upload(const std::vector<T>& elements) {
    T* memory = allocate<T>(elements.size());
    check(cudaMemcpy(memory, elements.data(), elements.size() * sizeof(T), cudaMemcpyHostToDevice));
    return memory;
}

static std::vector<uint32_t> download(const uint32_t* memory, size_t len) {
    std::vector<uint32_t> elements(len);
    check(cudaMemcpy(elements.data(), memory, len * sizeof(uint32_t), cudaMemcpyDeviceToHost));
    return elements;
}

template <typename Call> static void measure(const char* name, Call call) {
    constexpr int WARM_UPS = 10, RUNS = 51;
    std::vector<double> times;
    for (int run = 0; run < WARM_UPS + RUNS; run++) {
        auto start = std::chrono::steady_clock::now();
        call();
        check(cudaDeviceSynchronize());
        std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
        if (run >= WARM_UPS) times.push_back(time.count());
    }
    std::sort(times.begin(), times.end());
    std::printf("%s_ms %.4f\n", name, times[RUNS / 2]);
}

// `algorithm` takes CUB's storage and its size. If there is a `result`, it is copied to the host and returned.
template <typename Algorithm>
static uint32_t measure_cub(const char* name, const uint32_t* result, Algorithm algorithm) {
    size_t bytes = 0;
    check(algorithm(nullptr, bytes));
    char* storage = allocate<char>(bytes);
    uint32_t value = 0;
    measure(name, [&] {
        check(algorithm(storage, bytes));
        if (result) value = download(result, 1)[0];
    });
    check(cudaFree(storage));
    return value;
}

int main() {
    cudaDeviceProp device;
    check(cudaGetDeviceProperties(&device, 0));
    std::fprintf(stderr, "%s, CUB %d\n", device.name, CUB_VERSION);

    std::vector<uint32_t> keys(LEN);
    std::vector<uint8_t> flags(LEN);
    uint64_t state = 1;
    for (int i = 0; i < LEN; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        keys[i] = state >> 32;
        flags[i] = keys[i] & 1;
    }
    const uint32_t sum = std::accumulate(keys.begin(), keys.end(), 0u);
    const uint32_t chosen = std::accumulate(flags.begin(), flags.end(), 0u);
    const uint32_t* source = upload(keys);
    const uint8_t* source_flags = upload(flags);
    uint32_t *target = allocate<uint32_t>(LEN), *result = allocate<uint32_t>(1);

    measure("fill_u32", [&] { thrust::fill(thrust::device, target, target + LEN, 0x01020304u); });
    require(download(target + LEN - 1, 1)[0] == 0x01020304u, "wrong fill");

    measure("copy", [&] { check(cudaMemcpyAsync(target, source, BYTES, cudaMemcpyDeviceToDevice)); });
    require(download(target + LEN - 1, 1)[0] == keys.back(), "wrong copy");

    auto reduce = [&](void* storage, size_t& bytes) {
        return cub::DeviceReduce::Sum(storage, bytes, source, result, LEN);
    };
    require(measure_cub("reduce", result, reduce) == sum, "wrong sum");

    measure_cub("scan", nullptr, [&](void* storage, size_t& bytes) {
        return cub::DeviceScan::InclusiveSum(storage, bytes, source, target, LEN);
    });
    require(download(target + LEN - 1, 1)[0] == sum, "wrong scan");

    // CUB leaves the rest in reverse order, which saves it a pass over the flags.
    auto partition = [&](void* storage, size_t& bytes) {
        return cub::DevicePartition::Flagged(storage, bytes, source, source_flags, target, result, LEN);
    };
    require(measure_cub("partition", result, partition) == chosen, "wrong partition");

    measure_cub("sort", nullptr, [&](void* storage, size_t& bytes) {
        return cub::DeviceRadixSort::SortKeys(storage, bytes, source, target, LEN);
    });
    keys = download(target, LEN);
    require(std::is_sorted(keys.begin(), keys.end()), "wrong order");
    require(std::accumulate(keys.begin(), keys.end(), 0u) == sum, "wrong keys");
}
