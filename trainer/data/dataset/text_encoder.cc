#include "trainer/data/dataset/text_encoder.h"

#include <algorithm>
#include <set>

#include "common/text/printable.h"
#include "common/text/utf8.h"
#include "common/training/fields.h"
#include "common/training/input_error.h"
#include "common/training/model_config.h"
#include "trainer/data/dataset/shuffle.h"
#include "trainer/data/dataset/text_file.h"
#include "trainer/data/hub/model_source.h"

namespace muster {
namespace {

constexpr int64_t kMostTokenizerBytes = 64 << 20;
constexpr int64_t kMostSettingsBytes = 8 << 20;

using SpecialTokens = std::map<std::string, std::string>;

Json ReadSettings(ModelSource& source, const std::string& name) {
  return ParseJson(source.Text(name, kMostSettingsBytes).value_or("{}"), name);
}

// For two classes transformers splits text by the class's own rule, whatever the file says. The
// trained model will be run that way, so it is trained that way.
void ObeyTokenizerClass(const JsonFields& settings, Json& file) {
  const std::string name = settings.Text("tokenizer_class", "");
  if (name.starts_with("GPT2Tokenizer") &&
      FieldOf(FieldOf(file, "decoder"), "type") == "ByteLevel") {
    file["pre_tokenizer"] = {{"type", "ByteLevel"},
                             {"add_prefix_space", settings.Flag("add_prefix_space", false)}};
  } else if (name.starts_with("LlamaTokenizer") &&
             FieldOf(FieldOf(file, "model"), "byte_fallback") == true) {
    file["pre_tokenizer"] = {
        {"type", "Metaspace"},
        {"replacement", "\u2581"},
        {"add_prefix_space", settings.Flag("add_prefix_space", true)},
        {"prepend_scheme", settings.Flag("legacy", false) ? "always" : "first"},
        {"split", false}};
  } else {
    return;
  }
  file["normalizer"] = nullptr;
}

// The settings may add tokens of their own, or make a token of the vocabulary a special one.
void AddTokens(const JsonFields& settings, const SpecialTokens& special_tokens, Json& file) {
  Json added = JsonFields(file, "tokenizer.json").List("added_tokens");
  std::set<std::string> known;
  for (const Json& token : added) known.insert(DumpJson(FieldOf(token, "content")));
  const auto add = [&](Json token, const Json& id) {
    token["id"] = id;
    if (known.insert(DumpJson(FieldOf(token, "content"))).second) added.push_back(std::move(token));
  };
  if (const Json& listed = settings["added_tokens_decoder"]; listed.is_object()) {
    for (const auto& [id, token] : listed.items()) {
      if (token.is_object()) add(token, ParseJson(id, "an id in tokenizer_config.json"));
    }
  }
  for (const auto& [name, spelling] : special_tokens) {
    const Json& id = FieldOf(FieldOf(FieldOf(file, "model"), "vocab"), spelling);
    if (!id.is_null()) add({{"content", spelling}, {"special", true}}, id);
  }
  file["added_tokens"] = std::move(added);
}

SpecialTokens ReadSpecialTokens(ModelSource& source, const JsonFields& settings) {
  const Json older_file = ReadSettings(source, "special_tokens_map.json");
  const JsonFields older_settings(older_file, "special_tokens_map.json");
  SpecialTokens tokens;
  for (const char* name : {"bos_token", "eos_token", "unk_token", "pad_token"}) {
    const Json& entry = settings.Has(name) ? settings[name] : older_settings[name];
    const Json& spelling = entry.is_object() ? FieldOf(entry, "content") : entry;
    if (spelling.is_string()) tokens[name] = *StringIn(spelling);
  }
  return tokens;
}

Token EndToken(const Tokenizer& tokenizer, const SpecialTokens& special, ModelSource& source) {
  if (const auto named = special.find("eos_token"); named != special.end()) {
    if (const std::optional<Token> token = tokenizer.Find(named->second)) return *token;
    throw InputError("tokenizer_config.json: eos_token " + Quoted(named->second) +
                     " is not in tokenizer.json: name a token that is");
  }
  const Json config = ParseJson(source.ConfigText(), "config.json");
  const Json& ids = FieldOf(config, "eos_token_id");
  const Json& id = ids.is_array() && !ids.empty() ? ids.front() : ids;
  if (id.is_number_integer() && id >= 0 && id < tokenizer.size()) return id.get<Token>();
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
  const Json settings_file = ReadSettings(source, "tokenizer_config.json");
  const JsonFields settings(settings_file, "tokenizer_config.json");
  if (settings.Has("auto_map")) {
    settings.Refuse("auto_map", "the trainer runs no code from a model's repository");
  }
  if (settings.Flag("split_special_tokens", false)) {
    settings.Refuse("split_special_tokens", "set it to false");
  }
  Json file = ParseJson(text, "tokenizer.json");
  if (config.obeys_tokenizer_class) ObeyTokenizerClass(settings, file);
  special_tokens_ = ReadSpecialTokens(source, settings);
  AddTokens(settings, special_tokens_, file);
  tokenizer_ = Tokenizer::FromJson(file);
  if (tokenizer_->size() > config.vocabulary_size) {
    throw InputError("tokenizer.json has " + std::to_string(tokenizer_->size()) +
                     " tokens, but vocab_size in config.json is " +
                     std::to_string(config.vocabulary_size) + ": use the model's own tokenizer");
  }
  end_token_ = EndToken(*tokenizer_, special_tokens_, source);
  const Json changes = {FieldOf(file, "pre_tokenizer"), FieldOf(file, "added_tokens"), end_token_,
                        special_tokens_};
  identity_ = Mix(std::hash<std::string>()(text), std::hash<std::string>()(DumpJson(changes)));
  ReadChatTemplate(source, settings["chat_template"]);
}

void TextEncoder::ReadChatTemplate(ModelSource& source, const Json& settings) {
  std::optional<std::string> text = source.Text("chat_template.jinja", kMostSettingsBytes);
  if (!text && settings.is_string()) text = *StringIn(settings);
  for (const Json& named : settings.is_array() ? settings : Json()) {
    if (!text && FieldOf(named, "name") == "default" && FieldOf(named, "template").is_string()) {
      text = *StringIn(FieldOf(named, "template"));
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
    if (at > end && !IsBlankText(tokenizer_->Bytes(tokens[at]))) break;
  }
  return std::min(end + 1, tokens.size());
}

// Templates do not say which text is the assistant's, and some render a turn differently once
// another follows. So each message is replaced by a mark in turn: what changes is its text.
Example TextEncoder::EncodeChat(Json messages, Json tools, size_t first_learnt,
                                size_t most_tokens) const {
  if (!chat_template_) throw InputError(why_no_chat_);
  JsonMembers members(special_tokens_.begin(), special_tokens_.end());
  members.emplace_back("messages", std::move(messages));
  members.emplace_back("tools", std::move(tools));
  members.emplace_back("documents", nullptr);
  members.emplace_back("add_generation_prompt", false);
  Json variables = ObjectOf(std::move(members));
  const std::string text = chat_template_->Render(variables);
  Example example;
  tokenizer_->Append(text, Tokenizer::Place::kStart, example.tokens);
  example.is_target.resize(example.tokens.size());

  Json& chat = variables["messages"];
  Json mark = {{"role", "assistant"}, {"content", "\uFDD0"}};
  for (size_t i = first_learnt; i < chat.size(); ++i) {
    if (FieldOf(chat[i], "role") != "assistant") continue;
    chat[i].swap(mark);
    const std::string other = chat_template_->Render(variables);
    chat[i].swap(mark);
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
