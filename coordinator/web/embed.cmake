# Writes OUTPUT, a C++ file that holds the FILES.
set(entries "")
foreach(path IN LISTS FILES)
  file(READ "${path}" text)
  cmake_path(GET path FILENAME name)
  string(APPEND entries "{\"${name}\", R\"muster_asset(${text})muster_asset\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"coordinator/web/assets.h\"
std::span<const muster::Asset> muster::DashboardAssets() {
static constexpr Asset kAssets[] = {\n${entries}};
return kAssets;
}\n")
