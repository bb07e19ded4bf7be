// No message here may hold any part of a value.
#include "absl/strings/strip.h"
#include "cli/parser/flags.h"
#include "cli/terminal/terminal_mode.h"
#include "common/os/signals.h"
#include "common/text/decode.h"
#include "common/text/units.h"

namespace muster::cli {
namespace {

constexpr size_t kMaxValueBytes = 64 * kKiB;
constexpr size_t kTerminalLineBytes = 4096;  // Linux silently drops the rest of a longer line.
constexpr absl::Duration kPasteGap = absl::Milliseconds(50);

struct SecretArguments {
  std::string name;
  Format format = Format::kText;
};

// To the input's end, or the line's; a little past the limit, to show that it was passed.
absl::StatusOr<std::string> ReadInput(bool one_line) {
  std::string text;
  while (text.size() <= 4 * kMaxValueBytes && !(one_line && text.ends_with('\n'))) {
    char buffer[kTerminalLineBytes];
    WaitForAny({STDIN_FILENO});
    const ssize_t size = TEMP_FAILURE_RETRY(::read(STDIN_FILENO, buffer, sizeof buffer));
    if (size < 0) return absl::InvalidArgumentError(FileError("read", "standard input").message());
    if (size == 0) break;
    text.append(buffer, size);
  }
  return text;
}

absl::StatusOr<std::string> AskForValue(const std::string& name) {
  const TerminalMode mode(TerminalMode::Kind::kUnechoed);
  Write(STDERR_FILENO, "Value of " + name + " (not shown): ");
  ASSIGN_OR_RETURN(std::string line, ReadInput(/*one_line=*/true));
  if (line.size() < kTerminalLineBytes && !WaitForAny({STDIN_FILENO}, kPasteGap)) return line;
  return absl::InvalidArgumentError(
      "a terminal takes one line of under 4 KiB, so nothing was stored; for more, use `muster "
      "secret set " +
      name + " < FILE`");
}

// Without what an editor or `echo` adds.
absl::StatusOr<std::string> CleanValue(std::string text) {
  // A value that is not text, such as a password in Latin-1, is stored byte for byte.
  if (DecodedText decoded = DecodeText(text); decoded.is_valid()) text = std::move(decoded.text);
  std::string_view value = text;
  if (absl::ConsumeSuffix(&value, "\n")) absl::ConsumeSuffix(&value, "\r");
  if (value.empty()) {
    return absl::InvalidArgumentError(
        "the value is empty; give it on standard input, as in `muster secret set NAME < FILE`");
  }
  if (value.size() > kMaxValueBytes) {
    return absl::InvalidArgumentError("the value is longer than the limit of 64 KiB");
  }
  if (value.find('\0') != std::string_view::npos) {
    return absl::InvalidArgumentError(
        "the value holds a NUL byte, which no variable can; encode it, as with base64");
  }
  return std::string(value);
}

Result SetSecret(const SecretArguments& arguments, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(std::string text, ::isatty(STDIN_FILENO) == 1 ? AskForValue(arguments.name)
                                                                 : ReadInput(/*one_line=*/false));
  ASSIGN_OR_RETURN(const std::string value, CleanValue(std::move(text)));
  RETURN_IF_ERROR(client.SetSecret(arguments.name, value));
  Say(absl::StrCat("stored; a job gets it with `--secret ", arguments.name, "`"));
  if (value.size() < 4) Say("warning: a value of under 4 bytes is not masked in logs");
  return 0;
}

Result ListSecrets(const SecretArguments& arguments, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(const v1::ListSecretsResponse list, client.ListSecrets());
  if (arguments.format == Format::kJson) return Print(ToJson(list));
  std::vector<TableRow> rows = {Heading({"NAME", "SET"})};
  for (const v1::Secret& secret : list.secrets()) {
    rows.push_back({{secret.name()}, {LocalTime(secret.update_time())}});
  }
  return Print(FormatTable(rows));
}

Result RemoveSecret(const SecretArguments& arguments, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  RETURN_IF_ERROR(client.DeleteSecret(arguments.name));
  Say("removed " + arguments.name + "; ranks that are running keep it");
  return 0;
}

}  // namespace

Command SecretCommand() {
  const auto to = std::make_shared<SecretArguments>();
  const Parameter name = Required({"NAME", "", "The variable that jobs find it in",
                                   [to](Text text) { return CheckSecretName(to->name = text); },
                                   Completion::kSecrets});
  return {
      .name = "secret",
      .summary = "Keep tokens and keys for your jobs",
      .details =
          "A job that is given `--secret NAME` finds the value in the variable of that name, and "
          "the value is masked in its logs.",
      .example = "muster secret set HF_TOKEN < token.txt",
      .subcommands =
          {{.name = "set",
            .summary = "Store a value, which is read from standard input",
            .details = "A value may be up to 64 KiB. On a terminal, it is asked for and not shown.",
            .example = "muster secret set HF_TOKEN < token.txt",
            .parameters = {name},
            .run = Bind(SetSecret, to)},
           {.name = "list",
            .summary = "List your secrets' names",
            .example = "muster secret list",
            .parameters = {OutputFlag(to->format)},
            .run = Bind(ListSecrets, to)},
           {.name = "rm",
            .summary = "Remove a secret",
            .details = "Ranks that are running keep it.",
            .example = "muster secret rm HF_TOKEN",
            .parameters = {name},
            .run = Bind(RemoveSecret, to)}},
      .stray_words_advice =
          "this takes `set NAME`, `list` or `rm NAME`; a value is read from standard input, since "
          "arguments show in `ps` and in your shell's history"};
}

}  // namespace muster::cli
