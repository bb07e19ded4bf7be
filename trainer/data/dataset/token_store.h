// Holds a prepared dataset: in memory, or in a temporary file that a node's ranks share.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/os/files.h"

namespace muster {

// Filled once; after that, any number of threads may read.
class TokenStore {
 public:
  TokenStore() = default;  // In memory.

  // Calls `fill` unless another process of this user has filled the store named `key`, and waits
  // while one is at it. The last to let go deletes the file. Throws InputError.
  static std::unique_ptr<TokenStore> Shared(uint64_t key,
                                            const std::function<void(TokenStore&)>& fill);
  TokenStore(const TokenStore&) = delete;
  ~TokenStore();

  int64_t size() const { return written_ + std::ssize(buffer_); }

  template <typename T>
  void Append(std::span<const T> values) {
    AppendBytes({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  }

  template <typename T>
  std::vector<T> Read(int64_t offset, int64_t count) const {
    std::vector<T> values(count);
    ReadBytes(offset, {reinterpret_cast<char*>(values.data()), values.size() * sizeof(T)});
    return values;
  }

 private:
  void AppendBytes(std::string_view bytes);
  void ReadBytes(int64_t offset, std::span<char> bytes) const;
  void Flush();
  bool Adopt();
  void Seal();

  fs::path path_;
  Fd file_;  // Not valid for a store in memory.
  int64_t written_ = 0;
  std::string buffer_;
};

}  // namespace muster
