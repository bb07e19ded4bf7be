#include "trainer/kernels/cpu/fused.h"

#include "trainer/kernels/cpu/fused_attention.h"
#include "trainer/kernels/cpu/fused_math.h"

namespace muster::MUSTER_ISA {
namespace {

struct Moments {
  float mean;
  float inverse_deviation;
};

Moments MomentsOf(const FusedKernels::NormRows& norm, const float* x) {
  float sum = 0;
  if (norm.centered) {
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < norm.width; ++i) sum += x[i];
  }
  const float mean = sum / norm.width;
  float squares = 0;
#pragma omp simd reduction(+ : squares)
  for (int64_t i = 0; i < norm.width; ++i) squares += (x[i] - mean) * (x[i] - mean);
  return {mean, 1 / __builtin_sqrtf(squares / norm.width + norm.epsilon)};
}

template <typename T>
struct Loops {
  static T* Values(void* values) { return static_cast<T*>(values); }
  static const T* Values(const void* values) { return static_cast<const T*>(values); }

  static void Add(const float* x, const void* term, float* sum, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) sum[i] = x[i] + Load(Values(term)[i]);
  }

  static void Normalize(const FusedKernels::NormRows& norm, const void* shift, void* result) {
    const int64_t width = norm.width;
    const T* scale = Values(norm.scale);
    for (int64_t row = 0; row < norm.rows; ++row) {
      const float* x = norm.x + row * width;
      T* y = Values(result) + row * width;
      const Moments moments = MomentsOf(norm, x);
      const auto scaled = [=](int64_t i) {
        return (x[i] - moments.mean) * moments.inverse_deviation * Load(scale[i]);
      };
      if (shift == nullptr) {
#pragma omp simd
        for (int64_t i = 0; i < width; ++i) Store(y[i], scaled(i));
        continue;
      }
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) Store(y[i], scaled(i) + Load(Values(shift)[i]));
    }
  }

  static void NormalizeBackward(const FusedKernels::NormRows& norm, const void* d_result, float* dx,
                                float* d_scale) {
    const int64_t width = norm.width;
    const T* scale = Values(norm.scale);
    for (int64_t row = 0; row < norm.rows; ++row, dx += width) {
      const float* x = norm.x + row * width;
      const T* dy = Values(d_result) + row * width;
      const Moments moments = MomentsOf(norm, x);
      const auto unit = [=](int64_t i) {
        return (x[i] - moments.mean) * moments.inverse_deviation;
      };
      const auto d_unit = [=](int64_t i) { return Load(dy[i]) * Load(scale[i]); };
      float common = 0;
      float along = 0;
#pragma omp simd reduction(+ : common, along)
      for (int64_t i = 0; i < width; ++i) {
        common += d_unit(i);
        along += d_unit(i) * unit(i);
      }
      common = norm.centered ? common / width : 0;
      along /= width;
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) {
        dx[i] += (d_unit(i) - common - unit(i) * along) * moments.inverse_deviation;
      }
      if (d_scale == nullptr) continue;
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) d_scale[i] += Load(dy[i]) * unit(i);
    }
  }

  static void Rotate(void* values, const float* cos, const float* sin, int64_t rows, int64_t heads,
                     int64_t pairs) {
    T* x = Values(values);
    for (int64_t row = 0; row < rows; ++row, cos += pairs, sin += pairs) {
      for (int64_t head = 0; head < heads; ++head, x += 2 * pairs) {
#pragma omp simd
        for (int64_t i = 0; i < pairs; ++i) {
          const float first = Load(x[i]);
          const float second = Load(x[pairs + i]);
          Store(x[i], first * cos[i] - second * sin[i]);
          Store(x[pairs + i], second * cos[i] + first * sin[i]);
        }
      }
    }
  }

  static void Swiglu(const void* gates, const void* ups, void* y, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const float gate = Load(Values(gates)[i]);
      Store(Values(y)[i], gate / (1 + Exp(-gate)) * Load(Values(ups)[i]));
    }
  }

  static void SwigluBackward(void* gates, void* ups, const void* dy, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const float gate = Load(Values(gates)[i]);
      const float sigmoid = 1 / (1 + Exp(-gate));
      const float passed = Load(Values(dy)[i]) * sigmoid;
      Store(Values(gates)[i], passed * Load(Values(ups)[i]) * (1 + gate * (1 - sigmoid)));
      Store(Values(ups)[i], passed * gate);
    }
  }

  static float CrossEntropy(void* row, int64_t count, int64_t target, float weight) {
    T* logits = Values(row);
    const float largest = Largest(logits, count);
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; ++i) sum += Exp(Load(logits[i]) - largest);
    const float margin = Load(logits[target]) - largest;
    const float share = weight / sum;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) Store(logits[i], Exp(Load(logits[i]) - largest) * share);
    Store(logits[target], Exp(margin) * share - weight);
    return __builtin_logf(sum) - margin;
  }

  static void Dequantize(const uint8_t* codes, const float* scales, const float* levels,
                         void* result, int64_t blocks) {
    constexpr int kHalf = kNf4BlockSize / 2;
    T* values = Values(result);
    for (int64_t block = 0; block < blocks; ++block, codes += kHalf, values += kNf4BlockSize) {
      T scaled[16];
#pragma omp simd
      for (int level = 0; level < 16; ++level) Store(scaled[level], levels[level] * scales[block]);
      for (int i = 0; i < kHalf; ++i) {
        values[2 * i] = scaled[codes[i] >> 4];
        values[2 * i + 1] = scaled[codes[i] & 15];
      }
    }
  }

  static void Attend(const FusedKernels::Head& head, void* mixed) {
    HeadAttention<T>(head).Forward(Values(mixed));
  }

  static void AttendBackward(const FusedKernels::Head& head, const void* d_mixed, void* d_queries,
                             float* d_keys, float* d_values) {
    HeadAttention<T>(head).Backward(Values(d_mixed), Values(d_queries), d_keys, d_values);
  }

  static constexpr FusedKernels kTable = {Add,    Normalize,      NormalizeBackward, Rotate,
                                          Swiglu, SwigluBackward, CrossEntropy,      Dequantize,
                                          Attend, AttendBackward};
};

}  // namespace

constinit const FusedKernels kFp32 = Loops<float>::kTable;
constinit const FusedKernels kBf16 = Loops<Bf16>::kTable;

}  // namespace muster::MUSTER_ISA
