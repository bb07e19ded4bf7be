#include "agent/supervisor/variables.h"

#include <algorithm>
#include <set>

namespace muster::supervisor {
namespace {

using Variables = std::map<std::string, std::string>;

constexpr std::string_view kNameLetters =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
constexpr char kDefaultPath[] = "/usr/local/bin:/usr/bin:/bin";

void Put(std::string_view entry, Variables& variables) {
  const size_t equals = entry.find('=');
  if (equals == std::string_view::npos) return;
  variables[std::string(entry.substr(0, equals))] = entry.substr(equals + 1);
}

struct Reference {
  std::string name;  // Empty if the dollar starts none.
  size_t size = 1;
};

// `text` starts with a dollar.
Reference ReferenceAt(std::string_view text) {
  const size_t start = text.starts_with("${") ? 2 : 1;
  const size_t end = std::min(text.find_first_not_of(kNameLetters, start), text.size());
  if (start == 2 && !text.substr(end).starts_with('}')) return {};
  return {std::string(text.substr(start, end - start)), end + start - 1};
}

class Expander {
 public:
  Expander(const Plan& plan, const Plan::Rank& rank, const char* const* inherited) {
    for (; *inherited != nullptr; ++inherited) Put(*inherited, given_);
    for (const std::string& entry : plan.environment) Put(entry, given_);
    for (const std::string& entry : plan.job_environment) Put(entry, own_);
    for (const std::string& entry : rank.environment) {
      Put(entry, given_);
      own_.erase(entry.substr(0, entry.find('=')));
    }
    for (const std::string& entry : plan.search_first) {
      const size_t equals = entry.find('=');
      std::string& folders = first_[entry.substr(0, equals)];
      folders.insert(0, entry.substr(equals + 1) + (folders.empty() ? "" : ":"));
    }
    // An image need not set one, and `tools:$PATH` must still find `ls`.
    if (own_.contains("PATH")) given_.try_emplace("PATH", kDefaultPath);
  }

  RankVariables Run() {
    for (const Variables* variables : {&own_, &first_, &given_}) {
      for (const auto& [name, value] : *variables) Resolve(name);
    }
    return std::move(result_);
  }

 private:
  // Null if there is no such variable.
  const std::string* Resolve(const std::string& name) {
    if (const std::string* done = Find(result_.values, name)) return done;
    const std::string* given = Find(given_, name);
    // A value that leads back to its own name means the one that it replaces.
    if (open_.contains(name)) return given;
    const std::string* own = Find(own_, name);
    const std::string* first = Find(first_, name);
    if (given == nullptr && own == nullptr && first == nullptr) return nullptr;
    open_.insert(name);
    std::string value = own != nullptr ? Expand(name, *own) : given != nullptr ? *given : "";
    open_.erase(name);
    if (first != nullptr) {
      if (value.empty() && name == "PATH") value = kDefaultPath;
      value.insert(0, value.empty() ? *first : *first + ":");
    }
    return &(result_.values[name] = std::move(value));
  }

  std::string Expand(const std::string& name, std::string_view text) {
    std::string value;
    for (size_t dollar = 0; (dollar = text.find('$')) != std::string_view::npos;) {
      value += text.substr(0, dollar);
      text.remove_prefix(dollar);
      if (text.starts_with("$$")) {
        value += '$';
        text.remove_prefix(2);
        continue;
      }
      const Reference reference = ReferenceAt(text);
      const std::string* found = Resolve(reference.name);
      value += found != nullptr ? *found : text.substr(0, reference.size);
      text.remove_prefix(reference.size);
      if (found != nullptr) growth_ += found->size();
      if (growth_ > kMaxGrowthBytes || value.size() > kMaxVariableBytes) return Refuse(name);
    }
    value += text;
    return name.size() + value.size() + 2 > kMaxVariableBytes ? Refuse(name) : value;
  }

  std::string Refuse(const std::string& name) {
    if (result_.too_long.empty()) result_.too_long = name;
    return "";
  }

  static const std::string* Find(const Variables& variables, const std::string& name) {
    const auto found = variables.find(name);
    return found == variables.end() ? nullptr : &found->second;
  }

  Variables given_;  // The node's or the image's, Muster's, and the secrets.
  Variables own_;
  Variables first_;
  std::set<std::string> open_;  // Being expanded.
  size_t growth_ = 0;
  RankVariables result_;
};

}  // namespace

RankVariables VariablesOf(const Plan& plan, const Plan::Rank& rank, const char* const* inherited) {
  return Expander(plan, rank, inherited).Run();
}

}  // namespace muster::supervisor
