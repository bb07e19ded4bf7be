# Writes OUTPUT, a C++ file that holds the FILES under FOLDER.
set(entries "")
foreach(path IN LISTS FILES)
  file(READ "${FOLDER}/${path}" text)
  string(APPEND entries "{\"${path}\", R\"muster_hook(${text})muster_hook\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"agent/hook/hook.h\"
std::span<const muster::HookFile> muster::HookFiles() {
static constexpr HookFile kFiles[] = {\n${entries}};
return kFiles;
}\n")
