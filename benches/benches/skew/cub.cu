// What a careful user of CUB would write for the work in `main.rs`. All memory is allocated beforehand.

#include <cstdint>

#include <cub/cub.cuh>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

// The numbers are those of `Work` in `cub.rs`.
enum Work { SUMS_OF_ROWS, SCANS_OF_ROWS, ARG_MAX_OF_ROWS, SORTS_OF_ROWS, SUMS_OF_SEGMENTS, HISTOGRAM };

constexpr size_t STORAGE_BYTES = size_t(1) << 30, MOST = 1 << 24;

struct StartOfRow {
    int width;
    __host__ __device__ int operator()(int row) const { return row * width; }
};

struct RowOf {
    int width;
    __host__ __device__ int operator()(int position) const { return position / width; }
};

static __global__ void widen(uint64_t* out, const int* narrow, int step, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] = narrow[i * step];
}

// `count` is that of the rows, segments or bins. CUB's positions and counts have 32 bits, and reach `out` only if it `is_compared`.
extern "C" int run(cudaStream_t stream, Work work, void* out, const void* in, const size_t* offsets, int len, int count, bool is_compared) {
    static char* storage;
    static int* narrow;
    if (!storage && (cudaMalloc(&storage, STORAGE_BYTES) || cudaMalloc(&narrow, 2 * MOST * sizeof(int)))) return 1;
    size_t bytes = STORAGE_BYTES;
    const float* x = (const float*)in;
    float* results = (float*)out;
    const thrust::counting_iterator<int> numbers(0);
    const auto starts = thrust::make_transform_iterator(numbers, StartOfRow{len / count});
    const auto rows = thrust::make_transform_iterator(numbers, RowOf{len / count});
    cudaError_t status = cudaErrorInvalidValue;
    switch (work) {
    case SUMS_OF_ROWS:
        return cub::DeviceSegmentedReduce::Sum(storage, bytes, x, results, count, starts, starts + 1, stream);
    case SCANS_OF_ROWS:
        return cub::DeviceScan::InclusiveSumByKey(storage, bytes, rows, x, results, len, cuda::std::equal_to<>{}, stream);
    case SORTS_OF_ROWS:
        return cub::DeviceSegmentedSort::StableSortPairs(storage, bytes, x, results, narrow, narrow + MOST, len, count, starts, starts + 1, stream);
    case SUMS_OF_SEGMENTS:
        return cub::DeviceSegmentedReduce::Sum(storage, bytes, x, results, count, offsets, offsets + 1, stream);
    case ARG_MAX_OF_ROWS:
        status = cub::DeviceSegmentedReduce::ArgMax(storage, bytes, x, (cub::KeyValuePair<int, float>*)narrow, count, starts, starts + 1, stream);
        break;
    case HISTOGRAM:
        status = cub::DeviceHistogram::HistogramEven(storage, bytes, (const int*)in, narrow, count + 1, 0, count, len, stream);
        break;
    }
    if (is_compared) widen<<<(count + 255) / 256, 256, 0, stream>>>((uint64_t*)out, narrow, work == HISTOGRAM ? 1 : 2, count);
    return status;
}
