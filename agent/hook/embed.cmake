# Writes OUTPUT, a C++ file that holds the FILES under FOLDER, and the library PRELOAD.
set(entries "")
foreach(path IN LISTS FILES)
  file(READ "${FOLDER}/${path}" text)
  string(APPEND entries "{\"${path}\", R\"muster_hook(${text})muster_hook\"},\n")
endforeach()
file(READ "${PRELOAD}" bytes HEX)
file(SIZE "${PRELOAD}" size)
string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
string(APPEND entries "{kPreloadFile, {\"${bytes}\", ${size}}},\n")
file(WRITE "${OUTPUT}" "#include \"agent/hook/hook.h\"
std::span<const muster::HookFile> muster::HookFiles() {
static constexpr HookFile kFiles[] = {\n${entries}};
return kFiles;
}\n")
