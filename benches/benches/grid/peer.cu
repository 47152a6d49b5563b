// What a careful user of CUB and Thrust would write for each cell of `main.rs`, which builds this file as a library.
// Temporary storage is allocated beforehand, and what the host wants back is written straight to pinned memory.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>

#include <cub/cub.cuh>
#include <thrust/execution_policy.h>
#include <thrust/fill.h>
#include <thrust/gather.h>
#include <thrust/iterator/counting_iterator.h>

static void check(cudaError_t status) {
    if (status != cudaSuccess) {
        std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
        std::exit(1);
    }
}

// The numbers are those of `Buffer` in `peer.rs`.
enum Buffer { X, OTHER, FLAGS, INDICES, KEYS, TARGET, SECOND_TARGET, BUFFERS };
struct Answer { int64_t number; uint64_t value; };
// Takes CUB's temporary storage and its size. Without storage it only sets the size.
using Algorithm = std::function<cudaError_t(void*, size_t&)>;

static cudaStream_t stream;
static void* buffers[BUFFERS];
static Answer* answer;
static Algorithm chosen;
static void* storage;
static size_t storage_bytes;

template <typename T> struct Product {
    const T *a, *b;
    __device__ T operator()(int i) const { return a[i] * b[i]; }
};

// Thrust's calls need no storage.
static Algorithm without_storage(std::function<void()> call) {
    return [=](void* storage, size_t&) {
        if (storage) call();
        return cudaSuccess;
    };
}

template <typename T> static Algorithm algorithm(const std::string& name, int len) {
    const T *x = (T*)buffers[X], *other = (T*)buffers[OTHER];
    const uint8_t* flags = (uint8_t*)buffers[FLAGS];
    const uint32_t *indices = (uint32_t*)buffers[INDICES], *keys = (uint32_t*)buffers[KEYS];
    T *target = (T*)buffers[TARGET], *value = (T*)&answer->value;
    uint32_t* second = (uint32_t*)buffers[SECOND_TARGET];
    int64_t* number = &answer->number;
    constexpr int BITS = 8 * sizeof(T);
    const cuda::std::plus<> plus;
    const std::map<std::string, Algorithm> all = {
        {"fill", without_storage([=] { thrust::fill(thrust::cuda::par_nosync.on(stream), target, target + len, T(1)); })},
        {"sum", [=](void* s, size_t& n) { return cub::DeviceReduce::Sum(s, n, x, value, len, stream); }},
        {"arg-max", [=](void* s, size_t& n) { return cub::DeviceReduce::ArgMax(s, n, x, value, number, len, stream); }},
        {"scan", [=](void* s, size_t& n) { return cub::DeviceScan::InclusiveSum(s, n, x, target, len, stream); }},
        {"select", [=](void* s, size_t& n) {
            return cub::DeviceSelect::Flagged(s, n, x, flags, target, number, len, stream);
        }},
        {"gather", without_storage([=] {
            thrust::gather(thrust::cuda::par_nosync.on(stream), indices, indices + len, x, target);
        })},
        {"sort", [=](void* s, size_t& n) { return cub::DeviceRadixSort::SortKeys(s, n, x, target, len, 0, BITS, stream); }},
        {"sort pairs", [=](void* s, size_t& n) {
            return cub::DeviceRadixSort::SortPairs(s, n, x, target, indices, second, len, 0, BITS, stream);
        }},
        {"dot", [=](void* s, size_t& n) {
            const thrust::counting_iterator<int> positions(0);
            return cub::DeviceReduce::TransformReduce(s, n, positions, value, len, plus, Product<T>{x, other}, T(0), stream);
        }},
        {"reduce by key", [=](void* s, size_t& n) {
            return cub::DeviceReduce::ReduceByKey(s, n, keys, second, x, target, number, plus, len, stream);
        }},
        // CUB 3.0 has no top-k, so its user sorts.
        {"top-k", [=](void* s, size_t& n) {
            return cub::DeviceRadixSort::SortPairsDescending(s, n, x, target, indices, second, len, 0, BITS, stream);
        }},
    };
    return all.at(name);
}

extern "C" {

void start(size_t most_len) {
    const size_t element_bytes[BUFFERS] = {8, 8, 1, 4, 4, 8, 4};
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cudaMallocHost(&answer, sizeof(Answer)));
    for (int buffer = 0; buffer < BUFFERS; buffer++) check(cudaMalloc(&buffers[buffer], most_len * element_bytes[buffer]));
}

void upload(int buffer, const void* source, size_t bytes) {
    check(cudaMemcpyAsync(buffers[buffer], source, bytes, cudaMemcpyHostToDevice, stream));
    check(cudaStreamSynchronize(stream));
}

void download(int buffer, size_t offset, void* target, size_t bytes) {
    check(cudaMemcpy(target, (char*)buffers[buffer] + offset, bytes, cudaMemcpyDeviceToHost));
}

void choose(const char* name, const char* element, int len) {
    const std::string type = element;
    chosen = (type == "u32" ? algorithm<uint32_t> : type == "f32" ? algorithm<float> : algorithm<uint64_t>)(name, len);
    *answer = {};
    storage_bytes = 1;
    check(chosen(nullptr, storage_bytes));
    check(cudaFree(storage));
    check(cudaMalloc(&storage, storage_bytes));
}

// One call, and the wait for it.
Answer run() {
    check(chosen(storage, storage_bytes));
    check(cudaStreamSynchronize(stream));
    return *answer;
}
}
