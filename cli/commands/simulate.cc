#include <unistd.h>

#include "cli/commands/commands.h"
#include "common/os/process.h"

namespace muster::cli {

Result Simulate(std::vector<std::string> words) {
  std::string program = SiblingProgram("muster-simulate");
  std::vector<char*> arguments = {program.data()};
  for (size_t i = 1; i < words.size(); ++i) arguments.push_back(words[i].data());
  arguments.push_back(nullptr);
  ::execv(program.c_str(), arguments.data());
  return FileError("start", program);
}

}  // namespace muster::cli
