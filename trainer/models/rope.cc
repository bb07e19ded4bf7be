// Works a config's RoPE settings into plain frequencies.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "trainer/models/family.h"

namespace muster {
namespace {

constexpr double kMostFactor = 1e6;
constexpr double kTurn = 2 * std::numbers::pi;

// Moves a frequency `share` of the way to where it would be if all were slowed by `factor`.
void Slow(float& frequency, double factor, double share) {
  frequency = std::lerp<double>(frequency, frequency / factor, std::clamp(share, 0.0, 1.0));
}

// Waves that turn often within the original length stay, and those that turn seldom are slowed.
void ScaleAsLlama3(const JsonFields& scaling, double original_length, Rope& rope) {
  const double factor = scaling.Number("factor", 1, kMostFactor);
  const double few = scaling.Number("low_freq_factor", 1e-6, kMostFactor);
  const double many = scaling.Number("high_freq_factor", few, kMostFactor);
  for (float& frequency : rope.inverse_frequencies) {
    const double turns = original_length * frequency / kTurn;
    Slow(frequency, factor, (many - turns) / std::max(many - few, 1e-12));
  }
}

// The same idea, but the ramp is linear in a wave's index, and attention is sharpened.
void ScaleAsYarn(const JsonFields& scaling, double theta, double original_length, double factor,
                 Rope& rope) {
  const double waves = rope.inverse_frequencies.size();
  const auto index_with_turns = [&](const char* name, double fallback) {
    const double turns = scaling.Number(name, 1e-6, kMostFactor, fallback);
    return waves * std::log(original_length / (turns * kTurn)) / std::log(theta);
  };
  const bool whole = scaling.Flag("truncate", true);
  const double fast = index_with_turns("beta_fast", 32);
  const double slow = index_with_turns("beta_slow", 1);
  const double first = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double last = std::min(whole ? std::ceil(slow) : slow, 2 * waves - 1);
  for (int i = 0; i < waves; ++i) {
    Slow(rope.inverse_frequencies[i], factor, (i - first) / (last == first ? 1e-3 : last - first));
  }

  const auto gain = [&](double weight) {
    return 1 + weight * std::log(std::max(factor, 1.0)) / 10;
  };
  const double above = scaling.Number("mscale", 0, 100, 0);
  const double below = scaling.Number("mscale_all_dim", 0, 100, 0);
  rope.scale = scaling.Number("attention_factor", 1e-6, 100,
                              above > 0 && below > 0 ? gain(above) / gain(below) : gain(1));
}

void ScaleAsLongRope(const JsonFields& scaling, double original_length, double factor, Rope& rope) {
  const Json& divisors = scaling.List("short_factor");
  if (divisors.size() != rope.inverse_frequencies.size() ||
      !std::all_of(divisors.begin(), divisors.end(),
                   [](const Json& v) { return v.is_number() && v > 1e-6; })) {
    scaling.Fail("short_factor", "must list one positive number for each pair of a head's values");
  }
  for (size_t i = 0; i < divisors.size(); ++i)
    rope.inverse_frequencies[i] /= divisors[i].get<double>();
  const double growth = std::log(std::max(factor, 1.0)) / std::log(original_length);
  rope.scale = scaling.Number("attention_factor", 1e-6, 100, std::sqrt(1 + growth));
}

}  // namespace

void ReadRope(const JsonFields& fields, ModelConfig& config) {
  const char* name = fields.Has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  const Json none = Json::object();
  const JsonFields scaling = fields.Element(name, fields.Has(name) ? fields[name] : none);
  scaling.AllowOnly({"type", "rope_type", "rope_theta", "factor", "partial_rotary_factor",
                     "original_max_position_embeddings", "low_freq_factor", "high_freq_factor",
                     "attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim",
                     "truncate", "short_factor", "long_factor", "finetuned"});
  for (const JsonFields* place : {&fields, &scaling}) {
    if (place->Number("partial_rotary_factor", 0, 1, 1) != 1) {
      place->Refuse("partial_rotary_factor", "choose a model that rotates whole heads");
    }
  }

  const double theta =
      scaling.Number("rope_theta", 2, 1e15, fields.Number("rope_theta", 2, 1e15, 10000));
  Rope& rope = config.rope;
  for (int64_t i = 0; i < config.head_size; i += 2) {
    // In single precision, as the models were trained: late positions magnify any difference.
    const float exponent = static_cast<float>(i) / static_cast<float>(config.head_size);
    rope.inverse_frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }

  const char* original_name = "original_max_position_embeddings";
  const int64_t original_length =
      fields.Integer(original_name, 2, kMostPositions,
                     scaling.Integer(original_name, 2, kMostPositions, config.max_positions));
  const double factor = scaling.Number("factor", 1e-6, kMostFactor,
                                       static_cast<double>(config.max_positions) / original_length);
  const auto stretch_to = [&](double length) {
    config.max_positions = std::clamp<double>(length, config.max_positions, kMostPositions);
  };
  const char* type_name = scaling.Has("rope_type") ? "rope_type" : "type";
  const std::string type = scaling.Text(type_name, "default");
  if (type == "linear") {
    const double divisor = scaling.Number("factor", 1, kMostFactor);
    for (float& frequency : rope.inverse_frequencies) frequency /= divisor;
  } else if (type == "llama3") {
    ScaleAsLlama3(scaling, original_length, rope);
  } else if (type == "yarn") {
    ScaleAsYarn(scaling, theta, original_length, factor, rope);
    stretch_to(original_length * factor);
  } else if (type == "longrope") {
    ScaleAsLongRope(scaling, original_length, factor, rope);
    config.max_positions = original_length;  // Beyond it, frequencies depend on the batch.
  } else if (type != "default" && type != "dynamic") {  // Dynamic starts beyond `max_positions`.
    scaling.Refuse(type_name,
                   "choose a model with default, linear, dynamic, llama3, yarn or "
                   "longrope scaling");
  }
}

}  // namespace muster
