// cuBLAS's matrix products, in plain loops. Matrices are in column-major order.

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "substitute.h"

namespace substitute {
namespace {

enum Status { OK = 0, ALLOC_FAILED = 3, BAD_VALUE = 7, EXECUTION_FAILED = 13, UNSUPPORTED = 15 };
enum Type { FLOAT32 = 0, FLOAT64 = 1, BFLOAT16 = 14 };
enum Compute { IN_32F = 68, IN_64F = 70, IN_TF32 = 77 };

struct Handle {
    Stream* stream;
    char* workspace;
    size_t workspace_bytes;
};

size_t size_of(Type type) { return type == FLOAT64 ? 8 : type == FLOAT32 ? 4 : 2; }

float from_bits(uint32_t bits) {
    float value;
    return memcpy(&value, &bits, 4), value;
}

// To the nearest number with 10 bits after the point.
float as_tf32(uint32_t bits) {
    const float exact = from_bits(bits);
    return exact != exact ? exact : from_bits((bits + 0x1000) & ~0x1FFFu);
}

// A stack of matrices, each of which is `rows` by `columns` after any transposition.
struct Operand {
    const void* start;
    Type type;
    int transposed, rows, columns, leading;
    long long stride;
    bool by_table;  // Whether `start` is a table with the address of each matrix.

    char* matrix(int number) const {
        return by_table ? ((char**)start)[number] : (char*)start + number * stride * size_of(type);
    }

    size_t place(size_t row, size_t column) const {
        return transposed ? column + row * leading : row + column * leading;
    }

    bool is_valid() const {
        return transposed >= 0 && transposed <= 2 && rows >= 0 && columns >= 0 &&
               leading >= std::max(1, transposed ? columns : rows) &&
               uintptr_t(start) % size_of(type) == 0;
    }

    bool is_in_bounds(int batch) const {
        if (!rows || !columns || !batch || by_table) return true;
        const char* end = matrix(batch - 1) + (place(rows - 1, columns - 1) + 1) * size_of(type);
        return is_on_device(start) && (!end_of_array(start) || end <= end_of_array(start));
    }

    template <typename T>
    std::vector<T> packed(int number, Compute compute) const {
        std::vector<T> values(size_t(rows) * columns);
        const char* from = matrix(number);
        for (size_t column = 0, k = 0; column < size_t(columns); ++column)
            for (int row = 0; row < rows; ++row, ++k) {
                const size_t at = place(row, column);
                if (type == FLOAT64) values[k] = ((double*)from)[at];
                else if (type == BFLOAT16) values[k] = from_bits(((uint16_t*)from)[at] << 16);
                else if (compute == IN_TF32) values[k] = as_tf32(((uint32_t*)from)[at]);
                else values[k] = ((float*)from)[at];
            }
        return values;
    }
};

struct Product {
    Operand a, b, c;
    int batch;
    Compute compute;
    double alpha, beta;

    bool is_supported() const {
        if (a.type != b.type) return false;
        if (compute == IN_64F) return a.type == FLOAT64 && c.type == FLOAT64;
        return (compute == IN_32F || compute == IN_TF32) && c.type == FLOAT32 &&
               (a.type == FLOAT32 || a.type == BFLOAT16);
    }

    std::string operation() const {
        using std::to_string;
        const char* input = a.type == FLOAT64 ? "float64" : a.type ? "bfloat16" : "float32";
        const char* kind = compute == IN_64F ? "64F" : compute == IN_32F ? "32F" : "32F_FAST_TF32";
        return "kind=product m=" + to_string(c.rows) + " n=" + to_string(c.columns) +
               " k=" + to_string(a.columns) + " batch=" + to_string(batch) +
               " input_type=" + input + " compute_type=" + kind;
    }

    template <typename T>
    void multiply(int number) const {
        const auto left = a.packed<T>(number, compute), right = b.packed<T>(number, compute);
        const size_t rows = c.rows, depth = a.columns;
        std::vector<T> sums(rows);
        for (int column = 0; column < c.columns; ++column) {
            std::fill(sums.begin(), sums.end(), 0);
            for (size_t k = 0; k < depth; ++k) {
                const T factor = right[column * depth + k], *terms = &left[k * rows];
                for (size_t row = 0; row < rows; ++row) sums[row] += terms[row] * factor;
            }
            T* out = (T*)c.matrix(number) + c.place(0, column);
            for (size_t row = 0; row < rows; ++row)
                out[row] = T(alpha) * sums[row] + (beta ? T(beta) * out[row] : 0);
        }
    }

    Error run(const Handle& handle) const {
        if (machine.dry || !c.rows || !c.columns || !batch) return SUCCESS;
        for (const Operand& each : {a, b, c})
            if (a.columns && !is_on_device(each.start))
                return fail(ILLEGAL_ADDRESS, "a product is given memory that was freed");
        if (handle.workspace) {
            if (!is_on_device(handle.workspace))
                return fail(ILLEGAL_ADDRESS, "the workspace of a product was freed");
            // This shows if an array has taken the workspace's place.
            memset(handle.workspace, 0xFF, std::min<size_t>(handle.workspace_bytes, 4096));
        }
        for (int number = 0; number < batch; ++number)
            compute == IN_64F ? multiply<double>(number) : multiply<float>(number);
        return SUCCESS;
    }
};

Status enqueue(Handle* handle, Product product, const void* alpha, const void* beta) {
    LOCKED;
    if (!product.is_supported()) return UNSUPPORTED;
    if (product.batch < 0 || is_on_device(alpha) || is_on_device(beta)) return BAD_VALUE;
    for (const Operand& each : {product.a, product.b, product.c})
        if (!each.is_valid()) return BAD_VALUE;
    for (const Operand& each : {product.a, product.b, product.c})
        if (!each.is_in_bounds(product.batch)) return EXECUTION_FAILED;
    const bool wide = product.compute == IN_64F;
    product.alpha = wide ? *(double*)alpha : *(float*)alpha;
    product.beta = wide ? *(double*)beta : *(float*)beta;
    const auto run = [product, settings = *handle] { return product.run(settings); };
    return submit(handle->stream, {product.operation(), run}) ? EXECUTION_FAILED : OK;
}

}  // namespace

extern "C" {

Status cublasCreate_v2(Handle** handle) {
    LOCKED;
    open_device();
    if (refuse_if_unsafe_in_capture("cublasCreate")) return ALLOC_FAILED;
    return *handle = new Handle{}, OK;
}

Status cublasDestroy_v2(Handle* handle) { return delete handle, OK; }

Status cublasGetMathMode(Handle*, int* mode) { return *mode = 0, OK; }

// As in cuBLAS, this forgets the workspace.
Status cublasSetStream_v2(Handle* handle, Stream* stream) { return *handle = {stream}, OK; }

Status cublasSetWorkspace_v2(Handle* handle, char* workspace, size_t bytes) {
    if (uintptr_t(workspace) % 256) return BAD_VALUE;
    handle->workspace = workspace, handle->workspace_bytes = bytes;
    return OK;
}

Status cublasGemmStridedBatchedEx(Handle* handle, int flip_a, int flip_b, int m, int n, int k,
                                  const void* alpha, const void* a, Type a_type, int lda,
                                  long long a_stride, const void* b, Type b_type, int ldb,
                                  long long b_stride, const void* beta, void* c, Type c_type,
                                  int ldc, long long c_stride, int batch, Compute compute, int) {
    const Product product = {{a, a_type, flip_a, m, k, lda, a_stride},
                             {b, b_type, flip_b, k, n, ldb, b_stride},
                             {c, c_type, false, m, n, ldc, c_stride}, batch, compute};
    return enqueue(handle, product, alpha, beta);
}

Status cublasGemmEx(Handle* handle, int flip_a, int flip_b, int m, int n, int k, const void* alpha,
                    const void* a, Type a_type, int lda, const void* b, Type b_type, int ldb,
                    const void* beta, void* c, Type c_type, int ldc, Compute compute, int how) {
    return cublasGemmStridedBatchedEx(handle, flip_a, flip_b, m, n, k, alpha, a, a_type, lda, 0, b,
                                      b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute, how);
}

// CuPy's matmul calls these for stacks that broadcast.
#define GEMM_BY_TABLE(name, type, compute) \
    Status name(Handle* handle, int flip_a, int flip_b, int m, int n, int k, const void* alpha, \
                const void* a, int lda, const void* b, int ldb, const void* beta, void* c, \
                int ldc, int batch) { \
        const Product product = {{a, type, flip_a, m, k, lda, 0, true}, \
                                 {b, type, flip_b, k, n, ldb, 0, true}, \
                                 {c, type, false, m, n, ldc, 0, true}, batch, compute}; \
        return enqueue(handle, product, alpha, beta); \
    }
GEMM_BY_TABLE(cublasSgemmBatched, FLOAT32, IN_32F)
GEMM_BY_TABLE(cublasDgemmBatched, FLOAT64, IN_64F)

// The linker gives this the name of every other function that CuPy's binding imports.
Status unsupported() { return UNSUPPORTED; }

}  // extern "C"
}  // namespace substitute
