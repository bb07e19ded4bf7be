#include "trainer/safetensors.h"

#include <ATen/ops/empty.h>

#include <bit>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string_view>

#include "trainer/exit.h"
#include "trainer/files.h"

namespace muster {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

std::string_view Slice(std::string_view bytes, uint64_t first, uint64_t count) {
  if (first > bytes.size() || count > bytes.size() - first) {
    throw std::runtime_error("it is cut short");
  }
  return bytes.substr(first, count);
}

void CopyFromFile(std::string_view file, const NamedTensors& tensors) {
  uint64_t header_size = 0;
  Slice(file, 0, sizeof header_size)
      .copy(reinterpret_cast<char*>(&header_size), sizeof header_size);
  const Json header = Json::parse(Slice(file, sizeof header_size, header_size));
  const std::string_view data = file.substr(sizeof header_size + header_size);

  for (const auto& [name, tensor] : tensors) {
    if (!header.contains(name)) throw std::runtime_error("it lacks " + name);
    const Json& entry = header.at(name);
    const auto first = entry.at("data_offsets").at(0).get<uint64_t>();
    const auto end = entry.at("data_offsets").at(1).get<uint64_t>();
    if (entry.at("dtype") != "F32" || entry.at("shape") != Json(tensor.sizes().vec()) ||
        end - first != tensor.nbytes()) {
      throw std::runtime_error(name + " has the wrong type or shape");
    }
    const at::Tensor values = at::empty(tensor.sizes(), at::kFloat);
    Slice(data, first, end - first).copy(static_cast<char*>(values.data_ptr()), values.nbytes());
    tensor.detach().copy_(values);
  }
}

}  // namespace

void SaveSafetensors(const std::string& path, const NamedTensors& tensors) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  std::vector<at::Tensor> on_host;
  size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    on_host.push_back(tensor.detach().to(at::kCPU, at::kFloat).contiguous());
    const size_t end = offset + on_host.back().nbytes();
    header[name] = {
        {"dtype", "F32"}, {"shape", tensor.sizes().vec()}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string header_text = header.dump();
  header_text.resize((header_text.size() + 7) / 8 * 8, ' ');  // Aligns the data for mmap.
  const uint64_t header_size = header_text.size();

  std::vector<std::string_view> parts = {
      {reinterpret_cast<const char*>(&header_size), sizeof header_size}, header_text};
  for (const at::Tensor& values : on_host) {
    parts.emplace_back(static_cast<const char*>(values.const_data_ptr()), values.nbytes());
  }
  WriteFile(path, parts);
}

void LoadSafetensors(const std::string& path, const NamedTensors& tensors) {
  const auto damaged = [&path](const std::exception& cause) {
    return InputError(path + " is damaged (" + cause.what() + "): use an earlier checkpoint");
  };
  try {
    CopyFromFile(ReadFile(path), tensors);
  } catch (const std::runtime_error& error) {
    throw damaged(error);
  } catch (const Json::exception& error) {
    throw damaged(error);
  }
}

}  // namespace muster
