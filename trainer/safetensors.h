// The safetensors format: a length, a JSON header, and the tensors' bytes. fp32 only.
#pragma once

#include <string>

#include "trainer/named_tensor.h"

namespace muster {

// Atomic and durable.
void SaveSafetensors(const std::string& path, const NamedTensors& tensors);

// Overwrites the values of `tensors` with those of the same names in the file.
// Throws InputError if the file is damaged or one of them is missing or has another shape.
void LoadSafetensors(const std::string& path, const NamedTensors& tensors);

}  // namespace muster
