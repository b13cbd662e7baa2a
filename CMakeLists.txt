cmake_minimum_required(VERSION 3.25)
project(tsugi VERSION 0.1.0 DESCRIPTION "An LLM gateway that repairs failed calls" LANGUAGES CXX)

include(CMakeDependentOption)
option(TSUGI_GATEWAY "Build the gateway, and not only the recovery library" ${PROJECT_IS_TOP_LEVEL})
cmake_dependent_option(TSUGI_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL} TSUGI_GATEWAY OFF)
set(TSUGI_SANITIZE "" CACHE STRING "Value for -fsanitize=")

if(TSUGI_GATEWAY AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  message(FATAL_ERROR "g++ 12 miscompiles temporaries in co_await expressions. Use clang++-19 or g++ 13+.")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# Parsing Asio, fmt and GoogleTest dominates compile time, so each target is one translation unit.
# File-local names must therefore be unique within a target.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
if(PROJECT_IS_TOP_LEVEL)
  add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wno-missing-field-initializers)
  # Code that nothing calls would still count in the memory of an idle gateway.
  add_compile_options($<$<CONFIG:Release>:-ffunction-sections>)
  add_link_options($<$<CONFIG:Release>:LINKER:--gc-sections>)
endif()
if(TSUGI_SANITIZE)
  add_compile_options(-fsanitize=${TSUGI_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # This check opens a pipe, so it reports falsely in the tests that use up every descriptor.
  add_compile_options(-fno-sanitize=vptr)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${TSUGI_SANITIZE})
endif()

include(cmake/dependencies.cmake)
include(cmake/embed.cmake)
add_subdirectory(src)

include(GNUInstallDirs)
include(cmake/install_library.cmake)
if(TSUGI_GATEWAY AND PROJECT_IS_TOP_LEVEL)
  include(cmake/install_gateway.cmake)
  include(cmake/deb.cmake)
endif()

if(TSUGI_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench/micro EXCLUDE_FROM_ALL)
  # Here for the linter. scripts/check-library builds it as a user would.
  add_executable(library_example EXCLUDE_FROM_ALL examples/library/main.cpp)
  target_link_libraries(library_example PRIVATE tsugi::recovery)
endif()
