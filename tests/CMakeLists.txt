find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

add_custom_target(unit_tests)

# tests/unit mirrors src: each directory is one program, linked to the library of the same name.
file(GLOB directories CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/*)
foreach(directory IN LISTS directories)
  file(GLOB sources CONFIGURE_DEPENDS unit/${directory}/*.cpp)
  if(NOT sources)
    continue()
  endif()
  add_executable(${directory}_test ${sources})
  target_include_directories(${directory}_test PRIVATE unit)
  target_compile_definitions(${directory}_test PRIVATE TSUGI_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(${directory}_test PRIVATE tsugi::${directory} GTest::gmock_main rapidcheck
                        OpenSSL::SSL SQLite::SQLite3)
  gtest_discover_tests(${directory}_test DISCOVERY_MODE PRE_TEST PROPERTIES ENVIRONMENT RC_PARAMS=seed=1)
  add_dependencies(unit_tests ${directory}_test)
endforeach()

add_subdirectory(fuzz EXCLUDE_FROM_ALL)
