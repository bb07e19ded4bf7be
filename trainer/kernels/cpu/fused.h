// Loops for x86 processors that do in one pass over memory what takes ATen several.
// They are compiled once for each instruction set, so this header uses plain pointers only: an
// inline function from a library could be linked in its AVX-512 form for the whole program.
#pragma once

#include <cstdint>

namespace muster {

// `void` stands for the table's type of value: fp32 or bf16. All arithmetic is in fp32.
struct FusedKernels {
  struct NormRows {
    int64_t rows, width;
    float epsilon;
    bool centered;
    const float* x;
    const void* scale;
  };

  // One head of one document. Rows of queries lie `query_stride` apart, and so do those of all
  // results; rows of keys and values lie `key_stride` apart.
  struct Head {
    int64_t length, size, query_stride, key_stride, window;
    float scale;
    const void *queries, *keys, *values;
    float* scratch;  // Of AttentionScratchSize floats.
  };

  void (*add)(const float* x, const void* term, float* sum, int64_t count);

  // `shift` may be null. The backward pass adds to `dx`, and to `d_scale` unless that is null.
  void (*normalize)(const NormRows& norm, const void* shift, void* y);
  void (*normalize_backward)(const NormRows& norm, const void* dy, float* dx, float* d_scale);

  void (*rotate)(void* x, const float* cos, const float* sin, int64_t rows, int64_t heads,
                 int64_t pairs);

  void (*swiglu)(const void* gate, const void* up, void* y, int64_t count);
  // Replaces `gate` and `up` with their gradients.
  void (*swiglu_backward)(void* gate, void* up, const void* dy, int64_t count);

  // Returns one row's loss, and replaces its logits with `weight` times their gradient.
  float (*cross_entropy)(void* logits, int64_t count, int64_t target, float weight);

  void (*dequantize)(const uint8_t* codes, const float* scales, const float* levels, void* values,
                     int64_t blocks);

  void (*attend)(const Head& head, void* mixed);
  void (*attend_backward)(const Head& head, const void* d_mixed, void* d_queries, float* d_keys,
                          float* d_values);
};

inline constexpr int64_t kNf4BlockSize = 64;
inline constexpr int64_t kQueryBlock = 32;

constexpr int64_t AttentionScratchSize(int64_t length, int64_t size) {
  return (6 * (size + 16) + 2 * kQueryBlock) * (length + 2 * kQueryBlock);
}

namespace avx2 {
extern const FusedKernels kFp32, kBf16;
}
namespace avx512 {
extern const FusedKernels kFp32, kBf16;
}

}  // namespace muster
