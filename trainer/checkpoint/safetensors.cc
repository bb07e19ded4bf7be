#include "trainer/checkpoint/safetensors.h"

#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <array>
#include <bit>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>

#include "common/text/printable.h"
#include "common/training/input_error.h"
#include "trainer/data/files.h"

namespace muster {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr uint64_t kMostHeaderBytes = 100'000'000;  // The format's own limit.

struct Type {
  std::string_view name;
  at::ScalarType id;
};
constexpr std::array<Type, 3> kTypes = {
    {{"F32", at::kFloat}, {"BF16", at::kBFloat16}, {"F16", at::kHalf}}};

int64_t ByteCount(const std::vector<int64_t>& shape, at::ScalarType type) {
  return c10::multiply_integers(shape) * c10::elementSize(type);
}

InputError Damaged(const std::string& path, const std::string& cause) {
  return InputError(path + " is damaged (" + cause + "): delete it and fetch it again");
}

}  // namespace

std::string SafetensorsHeader(const std::vector<StoredTensor>& tensors) {
  nlohmann::json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const auto& [name, shape, type] : tensors) {
    const int64_t end = offset + ByteCount(shape, type);
    header[name] = {{"dtype", std::ranges::find(kTypes, type, &Type::id)->name},
                    {"shape", shape},
                    {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');  // Aligns the data for mmap.
  const auto size = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});
  return text.insert(0, size.data(), size.size());
}

std::string_view BytesOf(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

SafetensorsFiles::SafetensorsFiles(const std::vector<std::filesystem::path>& paths)
    : folder_(paths.at(0).parent_path()) {
  for (const std::filesystem::path& path : paths) {
    try {
      ReadHeader(files_.emplace_back(OrThrow(OpenFile(path, O_RDONLY))), path);
    } catch (const nlohmann::json::exception&) {
      throw Damaged(path, "its header is not that of a safetensors file");
    }
  }
}

void SafetensorsFiles::ReadHeader(const Fd& file, const std::string& path) {
  const uint64_t size = OrThrow(StatFile(file, path)).st_size;
  uint64_t header_size = 0;
  OrThrow(ReadInto(file, 0, {reinterpret_cast<char*>(&header_size), sizeof header_size}, path));
  if (size >= sizeof header_size && header_size > kMostHeaderBytes) {
    throw Damaged(path, "it is not a safetensors file; Git LFS leaves such stand-ins");
  }
  const uint64_t start = sizeof header_size + header_size;
  if (start > size) throw Damaged(path, "it is cut short");
  const std::string text = OrThrow(ReadAt(file, sizeof header_size, header_size, path));

  const nlohmann::json header = nlohmann::json::parse(text);
  for (const auto& [name, entry] : header.get_ref<const nlohmann::json::object_t&>()) {
    if (name == "__metadata__") continue;
    const auto first = entry.at("data_offsets").at(0).get<uint64_t>();
    const auto end = entry.at("data_offsets").at(1).get<uint64_t>();
    if (first > end || end > size - start) throw Damaged(path, "it is cut short");
    entries_[name] = {.file = &file,
                      .path = path,
                      .type = entry.at("dtype").get<std::string>(),
                      .shape = entry.at("shape").get<std::vector<int64_t>>(),
                      .offset = static_cast<int64_t>(start + first),
                      .bytes = static_cast<int64_t>(end - first)};
  }
}

std::vector<std::string> SafetensorsFiles::Names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) names.push_back(name);
  return names;
}

at::ScalarType SafetensorsFiles::Check(const std::string& name,
                                       const std::vector<int64_t>& shape) const {
  const std::string advice = ": config.json and the weights must be of the same model";
  if (!Has(name)) throw InputError("the weights in " + folder_ + " lack " + name + advice);
  const Entry& entry = entries_.at(name);
  const std::string subject = name + " in " + entry.path;
  const auto type = std::ranges::find(kTypes, entry.type, &Type::name);
  if (type == kTypes.end()) {
    throw InputError(subject + " has the type " + Quoted(entry.type) +
                     ": choose a model whose weights are F32, BF16 or F16");
  }
  if (entry.shape != shape) {
    throw InputError(subject + " has the shape " + nlohmann::json(entry.shape).dump() + ", not " +
                     nlohmann::json(shape).dump() + advice);
  }
  if (entry.bytes != ByteCount(shape, type->id)) {
    throw Damaged(entry.path, name + " has the wrong number of bytes");
  }
  return type->id;
}

at::Tensor SafetensorsFiles::Read(const std::string& name,
                                  const std::vector<int64_t>& shape) const {
  at::Tensor tensor = at::empty(shape, Check(name, shape));
  const Entry& entry = entries_.at(name);
  ReadExactly(*entry.file, entry.offset, {static_cast<char*>(tensor.data_ptr()), tensor.nbytes()},
              entry.path);
  return tensor;
}

}  // namespace muster
