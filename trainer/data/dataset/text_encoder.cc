#include "trainer/data/dataset/text_encoder.h"

#include <algorithm>
#include <set>

#include "common/training/fields.h"
#include "common/training/input_error.h"
#include "common/training/model_config.h"
#include "common/training/strings.h"
#include "trainer/data/dataset/shuffle.h"
#include "trainer/data/hub/model_source.h"
#include "trainer/data/tokenizer/unicode.h"

namespace muster {
namespace {

constexpr int64_t kMostTokenizerBytes = 64 << 20;
constexpr int64_t kMostSettingsBytes = 8 << 20;

JsonFields ReadSettings(ModelSource& source, const std::string& name) {
  return {JsonValue::Parse(source.Text(name, kMostSettingsBytes).value_or("{}"), name), name};
}

// For two classes transformers splits text by the class's own rule, whatever the file says. The
// trained model will be run that way, so it is trained that way.
JsonValue AsTransformersLoadsIt(const JsonValue& file, const JsonFields& settings,
                                const ModelConfig& config) {
  using Members = JsonValue::Members;
  if (!file.members() || (config.model_type != "llama" && config.model_type != "gpt2")) return file;
  const std::string name = settings.Text("tokenizer_class", "");
  JsonValue splitter;
  if (name.starts_with("GPT2Tokenizer") && file["decoder"]["type"].Is("ByteLevel")) {
    splitter = Members{{"type", "ByteLevel"},
                       {"add_prefix_space", settings.Flag("add_prefix_space", false)}};
  } else if (name.starts_with("LlamaTokenizer") && file["model"]["byte_fallback"] == true) {
    splitter = Members{{"type", "Metaspace"},
                       {"replacement", "\u2581"},
                       {"add_prefix_space", settings.Flag("add_prefix_space", true)},
                       {"prepend_scheme", settings.Flag("legacy", false) ? "always" : "first"},
                       {"split", false}};
  } else {
    return file;
  }
  Members members = *file.members();
  members.emplace_back("normalizer", nullptr);
  members.emplace_back("pre_tokenizer", splitter);
  return members;
}

// The settings may add tokens of their own, or make a token of the vocabulary a special one.
JsonValue WithAddedTokens(const JsonValue& file, const JsonFields& settings,
                          const JsonValue::Members& special_tokens) {
  using Members = JsonValue::Members;
  JsonValue::List added = JsonFields(file, "tokenizer.json").List("added_tokens");
  std::set<std::string> known;
  for (const JsonValue& token : added) known.insert(token["content"].Dump());
  const auto add = [&](Members token, const JsonValue& id) {
    token.emplace_back("id", id);
    if (known.insert(JsonValue(token)["content"].Dump()).second)
      added.emplace_back(std::move(token));
  };
  if (const Members* listed = settings["added_tokens_decoder"].members()) {
    for (const auto& [id, token] : *listed) {
      if (token.members())
        add(*token.members(), JsonValue::Parse(id, "an id in tokenizer_config.json"));
    }
  }
  for (const auto& [name, spelling] : special_tokens) {
    const JsonValue& id = file["model"]["vocab"][*spelling.string()];
    if (id.has_value()) add({{"content", spelling}, {"special", true}}, id);
  }
  Members members = *file.members();
  members.emplace_back("added_tokens", std::move(added));
  return members;
}

JsonValue::Members SpecialTokens(const JsonFields& settings, const JsonFields& older_settings) {
  JsonValue::Members tokens;
  for (const char* name : {"bos_token", "eos_token", "unk_token", "pad_token"}) {
    const JsonValue& entry = settings.Has(name) ? settings[name] : older_settings[name];
    const JsonValue& spelling = entry.members() ? entry["content"] : entry;
    if (spelling.string()) tokens.emplace_back(name, spelling);
  }
  return tokens;
}

Token EndToken(const Tokenizer& tokenizer, const JsonValue& spelling, ModelSource& source) {
  if (spelling.string()) {
    if (const std::optional<Token> token = tokenizer.Find(*spelling.string())) return *token;
    throw InputError("tokenizer_config.json: eos_token " + Excerpt(*spelling.string()) +
                     " is not in tokenizer.json: name a token that is");
  }
  JsonValue id = JsonValue::Parse(source.ConfigText(), "config.json")["eos_token_id"];
  if (id.list() && !id.list()->empty()) id = JsonValue(id.list()->front());
  if (id.integer() && *id.integer() >= 0 && *id.integer() < tokenizer.size()) {
    return static_cast<Token>(*id.integer());
  }
  throw InputError(
      "the model has no token that ends a text: set eos_token in tokenizer_config.json");
}

}  // namespace

TextEncoder::TextEncoder()
    : tokenizer_(Tokenizer::ForBytes()),
      why_no_chat_("tiny has no chat template: set model to an instruction-tuned one") {}

TextEncoder TextEncoder::StandIn() {
  TextEncoder encoder;
  encoder.chat_template_.emplace(
      "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}");
  return encoder;
}

TextEncoder::TextEncoder(ModelSource& source, const ModelConfig& config) {
  const std::string text = source.RequiredText(
      "tokenizer.json", kMostTokenizerBytes,
      "load its tokenizer in transformers, and write that file with save_pretrained");
  const JsonFields settings = ReadSettings(source, "tokenizer_config.json");
  if (settings.Has("auto_map")) {
    settings.Refuse("auto_map", "the trainer runs no code from a model's repository");
  }
  if (settings.Flag("split_special_tokens", false)) {
    settings.Refuse("split_special_tokens", "set it to false");
  }
  const JsonValue file =
      AsTransformersLoadsIt(JsonValue::Parse(text, "tokenizer.json"), settings, config);
  special_tokens_ = SpecialTokens(settings, ReadSettings(source, "special_tokens_map.json"));
  tokenizer_ = Tokenizer::FromJson(WithAddedTokens(file, settings, special_tokens_));
  if (tokenizer_->size() > config.vocabulary_size) {
    throw InputError("tokenizer.json has " + std::to_string(tokenizer_->size()) +
                     " tokens, but vocab_size in config.json is " +
                     std::to_string(config.vocabulary_size) + ": use the model's own tokenizer");
  }
  const JsonValue special(special_tokens_);
  end_token_ = EndToken(*tokenizer_, special["eos_token"], source);
  identity_ = end_token_;
  for (const std::string& part : {file["pre_tokenizer"].Dump(),
                                  settings["added_tokens_decoder"].Dump(), special.Dump(), text}) {
    identity_ = Mix(identity_, std::hash<std::string>()(part));
  }
  ReadChatTemplate(source, settings["chat_template"]);
}

void TextEncoder::ReadChatTemplate(ModelSource& source, const JsonValue& settings) {
  std::optional<std::string> text = source.Text("chat_template.jinja", kMostSettingsBytes);
  if (!text && settings.string()) text = *settings.string();
  for (const JsonValue& named : settings.list() ? *settings.list() : JsonValue::List()) {
    if (!text && named["name"].Is("default") && named["template"].string()) {
      text = *named["template"].string();
    }
  }
  why_no_chat_ =
      "the model has no chat template: choose its instruction-tuned version, or give the data a "
      "prompt and a completion column";
  if (!text) return;
  identity_ = Mix(identity_, std::hash<std::string>()(*text));
  try {
    chat_template_.emplace(*text);
  } catch (const InputError& error) {
    why_no_chat_ = std::string(error.what()) + "; give the data a prompt and a completion column";
  }
}

Example TextEncoder::Finish(std::vector<Token> tokens, size_t first_target) const {
  tokens.insert(tokens.end(), tokenizer_->suffix().begin(), tokenizer_->suffix().end());
  if (tokens.size() == first_target || tokens.back() != end_token_) tokens.push_back(end_token_);
  std::vector<bool> is_target(first_target, false);
  is_target.resize(tokens.size(), true);
  return {std::move(tokens), std::move(is_target)};
}

Example TextEncoder::EncodeText(std::string_view text) const { return EncodeCompletion("", text); }

Example TextEncoder::EncodeCompletion(std::string_view prompt, std::string_view completion) const {
  using Place = Tokenizer::Place;
  std::vector<Token> tokens = tokenizer_->prefix();
  tokenizer_->Append(prompt, Place::kStart, tokens);
  const size_t first_target = tokens.size();
  tokenizer_->Append(completion, prompt.empty() ? Place::kStart : Place::kContinuation, tokens);
  return Finish(std::move(tokens), first_target);
}

std::string TextEncoder::Render(JsonValue::List messages, const JsonValue& tools) const {
  JsonValue::Members variables = special_tokens_;
  variables.emplace_back("messages", std::move(messages));
  variables.emplace_back("tools", tools.has_value() ? tools : nullptr);
  variables.emplace_back("documents", nullptr);
  variables.emplace_back("add_generation_prompt", false);
  return chat_template_->Render(variables);
}

// How many of the whole text's `tokens` lie entirely before `end`.
size_t TextEncoder::TokensBefore(std::string_view text, size_t end,
                                 const std::vector<Token>& tokens) const {
  while (end > 0 && end < text.size() && ContinuesCharacter(text[end])) --end;
  std::vector<Token> start;
  tokenizer_->Append(text.substr(0, end), Tokenizer::Place::kStart, start);
  auto [ours, theirs] = std::ranges::mismatch(start, tokens);
  // The last few bytes may be cut up differently once more text follows.
  size_t bytes = tokenizer_->Decode({ours, start.end()}).size();
  for (; bytes > 0 && theirs != tokens.end(); ++theirs) {
    const size_t size = tokenizer_->Bytes(*theirs).size();
    if (size > bytes) break;
    bytes -= size;
  }
  return theirs - tokens.begin();
}

// Takes in the token that closes a message, which the model must learn in order to stop.
size_t TextEncoder::EndOfTurn(const std::vector<Token>& tokens, size_t end) const {
  // The token at `end` may be one that joins the message's last characters to what follows.
  for (size_t at = end; at < tokens.size(); ++at) {
    if (tokens[at] == end_token_ || tokenizer_->IsAdded(tokens[at])) return at + 1;
    if (at > end && !Trimmed(tokenizer_->Bytes(tokens[at])).empty()) break;
  }
  return std::min(end + 1, tokens.size());
}

// Templates do not say which text is the assistant's, and some render a turn differently once
// another follows. So each message is replaced by a mark in turn: what changes is its text.
Example TextEncoder::EncodeChat(const JsonValue::List& messages, const JsonValue& tools,
                                size_t first_learnt, size_t most_tokens) const {
  if (!chat_template_) throw InputError(why_no_chat_);
  const std::string text = Render(messages, tools);
  Example example;
  tokenizer_->Append(text, Tokenizer::Place::kStart, example.tokens);
  example.is_target.resize(example.tokens.size());

  for (size_t i = first_learnt; i < messages.size(); ++i) {
    if (!messages[i]["role"].Is("assistant")) continue;
    JsonValue::List marked = messages;
    marked[i] = JsonValue::Members{{"role", "assistant"}, {"content", "\uFDD0"}};
    const std::string other = Render(std::move(marked), tools);
    if (other == text) continue;
    // The mark may share its first or last bytes with a character of the message.
    size_t start = std::ranges::mismatch(text, other).in1 - text.begin();
    while (start > 0 && ContinuesCharacter(text[start])) --start;
    const auto last =
        std::mismatch(text.rbegin(), text.rend() - start, other.rbegin(), other.rend() - start);
    const size_t first = TokensBefore(text, start, example.tokens);
    if (first >= most_tokens) {
      example.is_target.back() = true;  // Shows that a target is lost when the example is cut.
      break;
    }
    size_t end_byte = text.rend() - last.first;
    while (ContinuesCharacter(text[end_byte])) ++end_byte;
    const size_t end = TokensBefore(text, end_byte, example.tokens);
    for (size_t at = first, stop = EndOfTurn(example.tokens, end); at < stop; ++at) {
      example.is_target[at] = true;
    }
  }
  return example;
}

}  // namespace muster
