#include "trainer/kernels/attention.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <map>
#include <utility>

#include "trainer/kernels/cpu/dispatch.h"
#include "trainer/kernels/upload.h"

namespace muster {
namespace {

at::Tensor AttendInAten(const Attention& attention, const Projections& x) {
  const int64_t heads = x.queries.size(1) / attention.head_size;
  if (attention.dropout.rate > 0) attention.dropout.Seed(x.queries.device());
  std::vector<at::Tensor> results;
  for (const DocumentLayout::Group& group : attention.layout.groups) {
    // Shared heads are repeated, since the only fused kernel for old cards cannot share them.
    const auto batched = [&](const at::Tensor& rows) {
      const int64_t own_heads = rows.size(1) / attention.head_size;
      return (group.tokens.defined() ? rows.index_select(0, group.tokens) : rows)
          .view({-1, group.length, own_heads, 1, attention.head_size})
          .expand({-1, -1, -1, heads / own_heads, -1})
          .flatten(2, 3)
          .transpose(1, 2);
    };
    std::optional<at::Tensor> mask;
    if (attention.window > 0 && attention.window < group.length) {
      mask = at::ones({group.length, group.length}, x.queries.options().dtype(at::kBool))
                 .tril_()
                 .triu_(1 - attention.window);
    }
    results.push_back(at::scaled_dot_product_attention(
                          batched(x.queries), batched(x.keys), batched(x.values), mask,
                          attention.dropout.rate, /*is_causal=*/!mask, attention.scale)
                          .transpose(1, 2)
                          .reshape({-1, x.queries.size(1)}));
  }
  const at::Tensor& places = attention.layout.places;
  return places.defined() ? at::cat(results).index_select(0, places) : results[0].contiguous();
}

const FusedKernels* FusedFor(const Attention& attention, const Projections& x) {
  return attention.dropout.rate > 0 ? nullptr : FusedKernelsFor(x.queries);
}

// Calls `work` for each head of each document, with the index of its first query's first value.
void ForEachHead(const Attention& attention, const Projections& x,
                 const std::function<void(const FusedKernels::Head&, int64_t)>& work) {
  const std::vector<Document>& documents = attention.layout.documents;
  const int64_t size = attention.head_size;
  const int64_t query_stride = x.queries.size(1);
  const int64_t key_stride = x.keys.size(1);
  const int64_t longest = std::ranges::max(documents, {}, &Document::length).length;
  const int64_t tasks = query_stride / size * std::ssize(documents);
  InParallel(tasks, longest * longest * size, [&](int64_t first, int64_t count) {
    const at::Tensor scratch = at::empty({AttentionScratchSize(longest, size)}, at::kFloat);
    // Head by head, so that every thread gets long and short documents alike.
    for (int64_t task = first; task < first + count; ++task) {
      const Document& document = documents[task % documents.size()];
      const int64_t head = task / std::ssize(documents);
      const int64_t query = document.start * query_stride + head * size;
      const int64_t key = document.start * key_stride + head / (query_stride / key_stride) * size;
      work({.length = document.length,
            .size = size,
            .query_stride = query_stride,
            .key_stride = key_stride,
            .window = attention.window,
            .scale = static_cast<float>(attention.scale),
            .queries = Address(x.queries, query),
            .keys = Address(x.keys, key),
            .values = Address(x.values, key),
            .scratch = scratch.data_ptr<float>()},
           query);
    }
  });
}

}  // namespace

DocumentLayout::DocumentLayout(std::vector<Document> all, c10::Device device)
    : documents(std::move(all)) {
  const auto [shortest, longest] = std::ranges::minmax(documents, {}, &Document::length);
  if (shortest.length == longest.length) {
    groups.push_back({.length = longest.length});
    return;
  }
  std::map<int, std::vector<Document>> by_magnitude;
  for (const Document& document : documents) {
    by_magnitude[std::bit_width<uint64_t>(document.length - 1)].push_back(document);
  }
  std::vector<int64_t> token_places(documents.back().start + documents.back().length);
  int64_t place = 0;
  for (const auto& [magnitude, members] : by_magnitude) {
    const int64_t length = std::ranges::max(members, {}, &Document::length).length;
    std::vector<int64_t> tokens;
    for (const Document& document : members) {
      // Padding comes after the document, where causal attention keeps it from having any effect.
      for (int64_t i = 0; i < length; ++i, ++place) {
        tokens.push_back(document.start + i % document.length);
        if (i < document.length) token_places[tokens.back()] = place;
      }
    }
    groups.push_back({.length = length, .tokens = Upload(tokens, device)});
  }
  places = Upload(token_places, device);
}

at::Tensor Attention::Forward(const Projections& x) const {
  const FusedKernels* fused = FusedFor(*this, x);
  if (fused == nullptr) return AttendInAten(*this, x);
  const at::Tensor y = x.queries.new_empty(x.queries.sizes());
  ForEachHead(*this, x, [&](const FusedKernels::Head& head, int64_t first) {
    fused->attend(head, Address(y, first));
  });
  return y;
}

Projections Attention::Backward(const Projections& x, const at::Tensor& dy) const {
  const FusedKernels* fused = FusedFor(*this, x);
  if (fused == nullptr) {
    const Projections inputs = {x.queries.detach().requires_grad_(),
                                x.keys.detach().requires_grad_(),
                                x.values.detach().requires_grad_()};
    AttendInAten(*this, inputs).backward(dy);
    return {inputs.queries.grad(), inputs.keys.grad(), inputs.values.grad()};
  }
  // Heads that share keys run on different threads, so each has gradients of its own at first.
  const at::Tensor d_queries = dy.new_empty(dy.sizes());
  const at::Tensor d_keys = at::empty(dy.sizes(), at::kFloat);
  const at::Tensor d_values = at::empty(dy.sizes(), at::kFloat);
  ForEachHead(*this, x, [&](const FusedKernels::Head& head, int64_t first) {
    fused->attend_backward(head, Address(dy, first), Address(d_queries, first),
                           d_keys.data_ptr<float>() + first, d_values.data_ptr<float>() + first);
  });
  const auto shared = [&](const at::Tensor& each) {
    if (each.size(1) == x.keys.size(1)) return each.to(dy.scalar_type());
    return each.view({dy.size(0), x.keys.size(1) / head_size, -1, head_size})
        .sum(2)
        .flatten(1)
        .to(dy.scalar_type());
  };
  return {d_queries, shared(d_keys), shared(d_values)};
}

}  // namespace muster
