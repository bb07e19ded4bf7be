#include "trainer/data/chat/chat_template.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/training/input_error.h"
#include "trainer/data/chat/builtins.h"
#include "trainer/data/chat/lexer.h"
#include "trainer/data/chat/parser.h"

namespace muster {
namespace jinja {
namespace {

using Kind = Node::Kind;

// A unit is a node of the tree that is visited, or an item or 16 bytes of text that it yields.
constexpr int64_t kMostWork = 20'000'000;
constexpr size_t kBytesPerUnit = 16;

class Interpreter {
 public:
  Interpreter(const Json& variables, bool uses_neighbours) : uses_neighbours_(uses_neighbours) {
    variables_.push_back({"strftime_now", true});  // Templates ask whether it is defined.
    for (const auto& [name, value] : variables.get_ref<const Json::object_t&>()) {
      variables_.push_back({name, Value::Borrow(value)});
    }
  }

  std::string Run(const Node& root) {
    try {
      return Capture(root);
    } catch (const Fault& fault) {
      FailAt(line_, fault.what());
    }
  }

 private:
  enum class Flow { kOn, kBreak, kContinue };

  struct Variable {
    std::string_view name;
    Value value;
    bool is_namespace = false;
  };

  // Counts the visit of a node against the limits.
  class Visit {
   public:
    Visit(Interpreter& interpreter, const Node& node) : depth_(interpreter.depth_) {
      interpreter.line_ = node.line;
      interpreter.Charge(1);
      if (++depth_ > 2 * kMostNesting) throw Fault("it nests too deeply");
    }
    ~Visit() { --depth_; }

   private:
    int& depth_;
  };

  // Variables that are set while it lives end with it.
  class Scope {
   public:
    explicit Scope(Interpreter& interpreter) : owner_(interpreter), outer_(interpreter.scope_) {
      owner_.scope_ = owner_.variables_.size();
      if (outer_ == 0) owner_.globals_ = owner_.scope_;
    }
    ~Scope() {
      owner_.variables_.resize(owner_.scope_);
      owner_.scope_ = outer_;
    }

   private:
    Interpreter& owner_;
    size_t outer_;
  };

  void Charge(int64_t units) {
    work_ += units;
    if (work_ > kMostWork) throw Fault("it takes too much work for one chat");
  }

  // A few steps could otherwise build a value of any size or depth.
  void Weigh(const Json& value, size_t depth = 0) {
    if (depth > 2 * kMostJsonDepth) throw Fault("a value nests too deeply");
    Charge(1);
    if (const std::string* text = StringIn(value)) {
      Charge(text->size() / kBytesPerUnit);
      CheckTextSize(text->size());
    } else if (value.is_array()) {
      CheckListSize(value.size());
      for (const Json& item : value) Weigh(item, depth + 1);
    } else if (value.is_object()) {
      for (const auto& [name, item] : value.get_ref<const Json::object_t&>()) {
        Charge(name.size() / kBytesPerUnit);
        Weigh(item, depth + 1);
      }
    }
  }

  // A macro sees its own variables and the template's, but not its caller's.
  Variable* Find(std::string_view name) {
    Charge(variables_.size() / 16);
    for (size_t i = variables_.size(); i-- > 0;) {
      if ((i >= frame_ || i < globals_) && variables_[i].name == name) return &variables_[i];
    }
    return nullptr;
  }

  void Assign(Variable variable) {
    Variable* known = Find(variable.name);
    if (known != nullptr && known >= variables_.data() + scope_) {
      *known = std::move(variable);
    } else {
      variables_.push_back(std::move(variable));
    }
  }

  std::string Capture(const Node& block) {
    std::string text;
    if (Execute(block, text) != Flow::kOn) throw Fault("break or continue is outside a loop");
    return text;
  }

  Flow Execute(const Node& node, std::string& text) {
    const Visit visit(*this, node);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::kBlock:
        for (const Node& statement : parts) {
          if (const Flow flow = Execute(statement, text); flow != Flow::kOn) return flow;
        }
        break;
      case Kind::kIf:
        for (size_t i = 0; i < parts.size(); i += 2) {
          if (IsTrue(Evaluate(parts[i]))) return Execute(parts[i + 1], text);
        }
        break;
      case Kind::kFor:
        return Loop(node, text);
      case Kind::kSet:
        Set(parts[0], parts[1]);
        break;
      case Kind::kMacro:
        macros_[node.name] = &node;
        Assign({node.name, true});
        break;
      case Kind::kBreak:
        return Flow::kBreak;
      case Kind::kContinue:
        return Flow::kContinue;
      default:
        text += TextOf(Operand(node));
        CheckTextSize(text.size());
    }
    return Flow::kOn;
  }

  void Set(const Node& target, const Node& source) {
    Value value = Evaluate(source);
    if (target.kind == Kind::kVariable) {
      const bool is_namespace = source.kind == Kind::kFunction && source.name == "namespace";
      return Assign({target.name, std::move(value), is_namespace});
    }
    Variable* owner = Find(target.children[0].name);
    if (owner == nullptr || !owner->is_namespace || !owner->value->is_object()) {
      throw Fault("only a variable that was set to namespace() can have its attributes set");
    }
    const std::string& key = *target.children[1].value.string();
    Value::Members members;
    for (const auto& [name, item] : owner->value->items()) {
      if (name != key) members.emplace_back(name, owner->value.Part(item));
    }
    members.emplace_back(key, std::move(value));
    owner->value = members;
    Weigh(*owner->value);
  }

  void Unpack(const std::vector<Node>& names, const Value& item) {
    if (names.size() == 1) return Assign({names[0].name, item});
    const Value::List items = ItemsOf(item);
    if (items.size() != names.size()) throw Fault("an item does not match the loop's variables");
    for (size_t i = 0; i < names.size(); ++i) Assign({names[i].name, items[i]});
  }

  Flow Loop(const Node& node, std::string& text) {
    const std::vector<Node>& names = node.children[0].children;
    Value::List items = ItemsOf(Evaluate(node.children[1]));
    std::erase_if(items, [&](const Value& item) {
      const Scope scope(*this);
      Unpack(names, item);
      return !IsTrue(Evaluate(node.children[2]));
    });
    const int64_t count = std::ssize(items);
    for (int64_t i = 0; i < count; ++i) {
      const Scope scope(*this);
      Unpack(names, items[i]);
      JsonMembers loop = {{"index", i + 1},        {"index0", i},
                          {"revindex", count - i}, {"revindex0", count - i - 1},
                          {"first", i == 0},       {"last", i + 1 == count},
                          {"length", count}};
      if (uses_neighbours_ && i > 0) loop.emplace_back("previtem", *items[i - 1]);
      if (uses_neighbours_ && i + 1 < count) loop.emplace_back("nextitem", *items[i + 1]);
      const Value value = ObjectOf(std::move(loop));
      Weigh(*value);
      Assign({"loop", value});
      if (Execute(node.children[3], text) == Flow::kBreak) break;
    }
    return count == 0 ? Execute(node.children[4], text) : Flow::kOn;
  }

  Arguments ArgumentsOf(const Node& call, size_t first) {
    Arguments arguments;
    for (size_t i = first; i < call.children.size(); ++i) {
      const Node& argument = call.children[i];
      if (argument.kind == Kind::kKeyword) {
        arguments.named.emplace_back(argument.name, Operand(argument.children[0]));
      } else {
        arguments.positional.push_back(Operand(argument));
      }
    }
    return arguments;
  }

  Value CallMacro(const Node& macro, const Arguments& arguments) {
    const Scope scope(*this);
    const size_t caller = std::exchange(frame_, variables_.size());

    size_t used = 0;
    for (size_t i = 1; i < macro.children.size(); ++i) {
      const Node& parameter = macro.children[i];
      const bool is_positional = i <= arguments.positional.size();
      const auto named =
          std::ranges::find(arguments.named, parameter.name, &Value::Members::value_type::first);
      const bool is_named = named != arguments.named.end();
      used += is_positional || is_named ? 1 : 0;
      Assign({parameter.name, is_positional ? arguments.positional[i - 1]
                              : is_named    ? named->second
                                            : Evaluate(parameter.children[0])});
    }
    if (used != arguments.positional.size() + arguments.named.size()) {
      throw Fault("the macro " + Quoted(macro.name) + " does not take these arguments");
    }
    std::string text = Capture(macro.children[0]);
    frame_ = caller;
    return text;
  }

  // For what may be read all through, and not only looked into.
  Value Operand(const Node& node) {
    Value value = Evaluate(node);
    if (!value.string()) Weigh(*value);
    return value;
  }

  Value Evaluate(const Node& node) {
    const Visit visit(*this, node);
    Value value = Compute(node);
    const bool is_new = node.kind != Kind::kVariable && node.kind != Kind::kItem;
    if (is_new || value.string()) Weigh(*value);
    return value;
  }

  Value Compute(const Node& node) {
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::kLiteral:
        return Value::Borrow(*node.value);
      case Kind::kVariable: {
        const Variable* variable = Find(node.name);
        return variable ? variable->value : Value();
      }
      case Kind::kList:
        return ArgumentsOf(node, 0).positional;
      case Kind::kDictionary: {
        const Value::List items = ArgumentsOf(node, 0).positional;
        Value::Members members;
        for (size_t i = 0; i < items.size(); i += 2) {
          members.emplace_back(AsString(items[i]), items[i + 1]);
        }
        return members;
      }
      case Kind::kItem: {
        const Value owner = Evaluate(parts[0]);
        const Value key = Evaluate(parts[1]);
        if (owner.string() && key->is_number_integer()) Charge(owner.string()->size());
        return ItemAt(owner, key);
      }
      case Kind::kSlice: {
        const Value::List given = ArgumentsOf(node, 0).positional;
        if (given[0].string()) Charge(given[0].string()->size());
        return SliceOf(given[0], given[1], given[2], given[3]);
      }
      case Kind::kOperator:
        return Operation(node);
      case Kind::kConditional:
        return Evaluate(parts[IsTrue(Evaluate(parts[0])) ? 1 : 2]);
      case Kind::kFunction: {
        const Arguments arguments = ArgumentsOf(node, 0);
        const auto macro = macros_.find(node.name);
        return macro == macros_.end() ? CallFunction(node.name, arguments)
                                      : CallMacro(*macro->second, arguments);
      }
      case Kind::kMethod:
      case Kind::kFilter:
      case Kind::kTest: {
        const bool only_looks = node.kind == Kind::kTest || node.name == "length";
        const Value subject = only_looks ? Evaluate(parts[0]) : Operand(parts[0]);
        const Arguments arguments = ArgumentsOf(node, 1);
        if (node.kind == Kind::kTest) return ApplyTest(node.name, subject, arguments);
        return (node.kind == Kind::kMethod ? CallMethod : ApplyFilter)(node.name, subject,
                                                                       arguments);
      }
      default: {
        const Scope scope(*this);
        return Capture(node);
      }
    }
  }

  Value Operation(const Node& node) {
    if (node.name == "not") return !IsTrue(Evaluate(node.children[0]));
    if (node.name == "and" || node.name == "or") {
      Value left = Evaluate(node.children[0]);
      return IsTrue(left) == (node.name == "or") ? left : Evaluate(node.children[1]);
    }
    const Value left = Operand(node.children[0]);
    return Operate(node.name, left, Operand(node.children[1]));
  }

  bool uses_neighbours_;
  std::vector<Variable> variables_;  // Innermost last.
  size_t globals_ = 0;               // Where the template's own end, while a scope is open.
  size_t frame_ = 0;                 // Where those of the running macro start.
  size_t scope_ = 0;                 // Where those of the innermost scope start.
  std::map<std::string_view, const Node*> macros_;
  int64_t work_ = 0;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace
}  // namespace jinja

ChatTemplate::ChatTemplate(std::string_view source)
    : uses_neighbours_(absl::StrContains(source, "previtem") ||
                       absl::StrContains(source, "nextitem")) {
  if (source.size() > kMostBytes) {
    throw InputError("the model's chat template is larger than " + FormatBytes(kMostBytes));
  }
  root_ = std::make_shared<jinja::Node>(jinja::Parse(source));
}

std::string ChatTemplate::Render(const Json& variables) const {
  return jinja::Interpreter(variables, uses_neighbours_).Run(*root_);
}

}  // namespace muster
