// cuBLAS on memory from cudaMalloc, which `gemm.rs` times beside the same product on xpu's vectors.

#include <cublas_v2.h>

#include <cstdio>
#include <cstdlib>
#include <initializer_list>

// Both the runtime and cuBLAS report success as 0.
static void check(int status) {
    if (status != 0) {
        std::fprintf(stderr, "a CUDA or cuBLAS call returned %d\n", status);
        std::exit(1);
    }
}

static cudaStream_t stream;
static cublasHandle_t handle;
static float *a, *b, *c;
static int side;

extern "C" {

void gemm_begin(const float* host_a, const float* host_b, int new_side) {
    side = new_side;
    size_t bytes = sizeof(float) * side * side;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cublasCreate(&handle));
    check(cublasSetStream(handle, stream));
    for (float** matrix : {&a, &b, &c}) check(cudaMalloc(matrix, bytes));
    check(cudaMemcpyAsync(a, host_a, bytes, cudaMemcpyHostToDevice, stream));
    check(cudaMemcpyAsync(b, host_b, bytes, cudaMemcpyHostToDevice, stream));
    check(cudaStreamSynchronize(stream));
}

// The matrices are in row-major order, so cuBLAS is asked for the transpose.
void gemm_multiply(unsigned count) {
    const float one = 1, zero = 0;
    for (unsigned i = 0; i < count; i++) {
        check(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, b, side, a, side, &zero, c, side));
    }
    check(cudaStreamSynchronize(stream));
}

void gemm_end(float* host_c) {
    check(cudaMemcpy(host_c, c, sizeof(float) * side * side, cudaMemcpyDeviceToHost));
    for (float* matrix : {a, b, c}) check(cudaFree(matrix));
    check(cublasDestroy(handle));
    check(cudaStreamDestroy(stream));
}
}
