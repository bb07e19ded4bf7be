# A user's project, which tests/e2e/test_packages.py builds against an installed Muster.
cmake_minimum_required(VERSION 3.25)
project(Outside LANGUAGES CXX)

find_package(Muster 0.1 REQUIRED)
add_executable(outside main.cc)
target_link_libraries(outside PRIVATE muster::client)
