// Causal attention for one head of one document. It holds the scores of one block of queries at a
// time, and the backward pass computes them again. Only fused.cc includes this.
#pragma once

#include <cstdint>

#include "trainer/kernels/cpu/fused.h"
#include "trainer/kernels/cpu/fused_math.h"

namespace muster::MUSTER_ISA {

#ifdef __AVX512F__
inline constexpr int kLanes = 16;
inline constexpr int kTileVectors = 4;
#else
inline constexpr int kLanes = 8;
inline constexpr int kTileVectors = 2;
#endif
inline constexpr int kTileRows = 4;

using Vector [[gnu::vector_size(kLanes * sizeof(float)), gnu::aligned(4), gnu::may_alias]] = float;

inline int64_t RoundUp(int64_t n, int64_t unit) { return (n + unit - 1) / unit * unit; }

struct Matrix {
  float* values;
  int64_t row_stride;
  int64_t column_stride = 1;

  float* Row(int64_t row) const { return values + row * row_stride; }
  Matrix From(int64_t row, int64_t column) const {
    return {Row(row) + column * column_stride, row_stride, column_stride};
  }
  Matrix Transposed() const { return {values, column_stride, row_stride}; }
};

template <int kVectors>
void MultiplyTile(Matrix a, Matrix b, Matrix c, int64_t depth, bool add) {
  Vector sums[kTileRows][kVectors] = {};
  for (int64_t k = 0; k < depth; ++k) {
    const auto* b_row = reinterpret_cast<const Vector*>(b.Row(k));
#pragma GCC unroll 4
    for (int row = 0; row < kTileRows; ++row) {
      const float factor = a.Row(row)[k * a.column_stride];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[row][v] += factor * b_row[v];
    }
  }
#pragma GCC unroll 4
  for (int row = 0; row < kTileRows; ++row) {
    auto* c_row = reinterpret_cast<Vector*>(c.Row(row));
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) c_row[v] = add ? c_row[v] + sums[row][v] : sums[row][v];
  }
}

// c = a b, or c += a b. Only `a` may be transposed; `rows` and `columns` are whole tiles and
// vectors.
inline void Multiply(Matrix a, Matrix b, Matrix c, int64_t rows, int64_t columns, int64_t depth,
                     bool add = false) {
  for (int64_t column = 0; column < columns;) {
    const bool wide = columns - column >= kTileVectors * kLanes;
    for (int64_t row = 0; row < rows; row += kTileRows) {
      (wide ? MultiplyTile<kTileVectors> : MultiplyTile<1>)(a.From(row, 0), b.From(0, column),
                                                            c.From(row, column), depth, add);
    }
    column += (wide ? kTileVectors : 1) * kLanes;
  }
}

template <typename T>
class HeadAttention {
 public:
  explicit HeadAttention(const FusedKernels::Head& head)
      : head_(head),
        size_(RoundUp(head.size, kLanes)),
        length_(RoundUp(head.length, kLanes)),
        unused_(head.scratch),
        keys_(Widen(head.keys, head.key_stride)),
        values_(Widen(head.values, head.key_stride)),
        key_columns_(Transpose(keys_)),
        queries_(Take(kQueryBlock, size_)),
        result_(Take(kQueryBlock, size_)),
        weights_(Take(kQueryBlock, LongStride())) {}

  void Forward(T* mixed) {
    for (int64_t first = 0; first < head_.length; first += kQueryBlock) {
      const Block block = Weigh(first);
      Multiply(weights_, values_.From(block.first_key, 0), result_, block.tile_rows, size_,
               block.keys);
      Write(result_, block.rows, mixed + first * head_.query_stride);
    }
  }

  void Backward(const T* d_mixed, T* d_queries, float* d_keys, float* d_values) {
    const Matrix value_columns = Transpose(values_);
    const Matrix key_sums = Zeros();
    const Matrix value_sums = Zeros();
    const Matrix d_result = Take(kQueryBlock, size_);
    const Matrix d_scores = Take(kQueryBlock, LongStride());
    for (int64_t first = 0; first < head_.length; first += kQueryBlock) {
      const auto [rows, tile_rows, first_key, keys] = Weigh(first);
      Read(d_mixed + first * head_.query_stride, head_.query_stride, rows, tile_rows, d_result);
      Multiply(d_result, value_columns.From(0, first_key), d_scores, tile_rows, keys, size_);
      for (int64_t row = 0; row < rows; ++row) {
        SoftmaxBackward(weights_.Row(row), d_scores.Row(row), keys);
      }
      Multiply(weights_.Transposed(), d_result, value_sums.From(first_key, 0), keys, size_, rows,
               /*add=*/true);
      Multiply(d_scores.Transposed(), queries_, key_sums.From(first_key, 0), keys, size_, rows,
               /*add=*/true);
      Multiply(d_scores, keys_.From(first_key, 0), result_, tile_rows, size_, keys);
      Write(result_, rows, d_queries + first * head_.query_stride);
    }
    Write(key_sums, head_.length, d_keys);
    Write(value_sums, head_.length, d_values);
  }

 private:
  struct Block {
    int64_t rows, tile_rows;
    int64_t first_key, keys;  // Whole vectors, which cover all that the block's queries see.
  };

  // Fills `queries_` and `weights_` for the block of queries that starts at `first`.
  Block Weigh(int64_t first) {
    const int64_t rows = head_.length - first < kQueryBlock ? head_.length - first : kQueryBlock;
    const int64_t first_key = FirstSeenBy(first) / kLanes * kLanes;
    const Block block = {rows, RoundUp(rows, kTileRows), first_key,
                         RoundUp(first + rows, kLanes) - first_key};
    Read(static_cast<const T*>(head_.queries) + first * head_.query_stride, head_.query_stride,
         rows, block.tile_rows, queries_);
    Multiply(queries_, key_columns_.From(0, first_key), weights_, block.tile_rows, block.keys,
             size_);
    for (int64_t row = 0; row < rows; ++row) {
      Softmax(weights_.Row(row), block.keys, FirstSeenBy(first + row) - first_key,
              first + row + 1 - first_key);
    }
    return block;
  }

  int64_t FirstSeenBy(int64_t query) const {
    return head_.window > 0 && query >= head_.window ? query + 1 - head_.window : 0;
  }

  // Over scores[first, end); the rest become 0. Masking keeps every loop on whole vectors.
  void Softmax(float* scores, int count, int first, int end) const {
    const float seen = scores[first];
#pragma omp simd
    for (int i = 0; i < count; ++i) scores[i] = i >= first && i < end ? scores[i] : seen;
    const float largest = Largest(scores, count);
    const float scale = head_.scale;
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < count; ++i) {
      const float odds = Exp((scores[i] - largest) * scale);
      scores[i] = i >= first && i < end ? odds : 0;
      sum += scores[i];
    }
    const float share = 1 / sum;
#pragma omp simd
    for (int i = 0; i < count; ++i) scores[i] *= share;
  }

  void SoftmaxBackward(const float* weights, float* gradient, int64_t count) const {
    const float scale = head_.scale;
    float mean = 0;
#pragma omp simd reduction(+ : mean)
    for (int64_t i = 0; i < count; ++i) mean += weights[i] * gradient[i];
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) gradient[i] = weights[i] * (gradient[i] - mean) * scale;
  }

  // An odd number of cache lines, or nearly, so that rows do not evict each other.
  int64_t LongStride() const { return length_ | 16; }

  Matrix Take(int64_t rows, int64_t stride) {
    unused_ += rows * stride;
    return {unused_ - rows * stride, stride};
  }

  Matrix Zeros() {
    const Matrix zeros = Take(length_, size_);
    __builtin_memset(zeros.values, 0, length_ * size_ * sizeof(float));
    return zeros;
  }

  Matrix Widen(const void* source, int64_t stride) {
    const Matrix wide = Take(length_, size_);
    Read(static_cast<const T*>(source), stride, head_.length, length_, wide);
    return wide;
  }

  Matrix Transpose(Matrix rows) {
    const Matrix columns = Take(size_, LongStride());
    for (int64_t first = 0; first < length_; first += kLanes) {
      for (int64_t i = 0; i < size_; ++i) {
        for (int lane = 0; lane < kLanes; ++lane) {
          columns.Row(i)[first + lane] = rows.Row(first + lane)[i];
        }
      }
    }
    return columns;
  }

  // Pads with zeros, to `size_` columns and `padded_rows` rows.
  void Read(const T* source, int64_t stride, int64_t rows, int64_t padded_rows, Matrix to) const {
    for (int64_t row = 0; row < padded_rows; ++row) {
      const int64_t count = row < rows ? head_.size : 0;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) to.Row(row)[i] = Load(source[row * stride + i]);
      for (int64_t i = count; i < size_; ++i) to.Row(row)[i] = 0;
    }
  }

  template <typename Result>
  void Write(Matrix from, int64_t rows, Result* to) const {
    const int64_t size = head_.size;
    for (int64_t row = 0; row < rows; ++row, to += head_.query_stride) {
#pragma omp simd
      for (int64_t i = 0; i < size; ++i) Store(to[i], from.Row(row)[i]);
    }
  }

  const FusedKernels::Head head_;
  const int64_t size_, length_;  // The head's, rounded up to whole vectors.
  float* unused_;
  const Matrix keys_, values_, key_columns_, queries_, result_, weights_;
};

}  // namespace muster::MUSTER_ISA
