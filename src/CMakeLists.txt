# One library for each directory. A directory may include only the directories that it links.
function(tsugi_add_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_library(tsugi_${name} STATIC ${sources})
  add_library(tsugi::${name} ALIAS tsugi_${name})
  target_include_directories(tsugi_${name} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
  target_link_libraries(tsugi_${name} ${ARGN})
endfunction()

tsugi_add_library(core PUBLIC fmt::fmt PRIVATE Boost::headers OpenSSL::Crypto)
tsugi_add_library(json PUBLIC tsugi::core PRIVATE simdjson::simdjson Boost::json)
tsugi_add_library(dialect PUBLIC tsugi::json)
tsugi_add_library(recovery PUBLIC tsugi::dialect PRIVATE PkgConfig::re2)
target_compile_features(tsugi_core INTERFACE cxx_std_20)

if(NOT TSUGI_GATEWAY)
  return()
endif()

tsugi_add_library(net PUBLIC tsugi::core Boost::headers Threads::Threads
             PRIVATE OpenSSL::SSL spdlog::spdlog ZLIB::ZLIB PkgConfig::zstd)
tsugi_add_library(admission PUBLIC tsugi::core Boost::headers PRIVATE ${cctz})
tsugi_add_library(store PUBLIC tsugi::admission PRIVATE tsugi::net SQLite::SQLite3 PkgConfig::hiredis
             spdlog::spdlog ZLIB::ZLIB)
tsugi_add_library(config PUBLIC tsugi::core PRIVATE tomlplusplus::tomlplusplus Boost::url PkgConfig::re2 ${cctz})
tsugi_add_library(report PUBLIC tsugi::store tsugi::json PRIVATE spdlog::spdlog SQLite::SQLite3 PkgConfig::prometheus)
tsugi_add_library(gateway PUBLIC tsugi::report tsugi::recovery tsugi::net tsugi::store tsugi::config
             PRIVATE spdlog::spdlog OpenSSL::Crypto Boost::url)
tsugi_add_library(sim PUBLIC tsugi::recovery tsugi::net tsugi::config PRIVATE tsugi::admission)
tsugi_add_library(cli PUBLIC tsugi::gateway tsugi::sim PRIVATE CLI11::CLI11 spdlog::spdlog ${cctz})

# Asio is compiled once, in net, and not in every file that awaits.
target_compile_definitions(tsugi_net PUBLIC BOOST_ASIO_SEPARATE_COMPILATION)
target_compile_definitions(tsugi_cli PRIVATE TSUGI_VERSION="${PROJECT_VERSION}")

file(GLOB scenarios CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/scenarios/*.toml)
tsugi_embed(tsugi_sim scenarios ${scenarios})
file(GLOB redis_scripts CONFIGURE_DEPENDS store/redis/lua/*.lua)
tsugi_embed(tsugi_store redis_scripts ${redis_scripts})
file(GLOB provider_data CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/data/*.toml ${PROJECT_SOURCE_DIR}/data/catalog/*)
tsugi_embed(tsugi_config provider_data ${provider_data})
tsugi_embed(tsugi_cli first_settings ${PROJECT_SOURCE_DIR}/examples/tsugi.toml)
find_file(TSUGI_CHART_JS NAMES chart.umd.js chart.min.js PATHS /usr/share/javascript/chart.js REQUIRED
          DOC "Chart.js 3 or 4 as one script, from the package libjs-chart.js")
configure_file(${TSUGI_CHART_JS} chart.min.js COPYONLY)
file(GLOB dashboard_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/ui/*)
list(FILTER dashboard_files INCLUDE REGEX "\\.(html|css|js|svg)$")
tsugi_embed(tsugi_report dashboard_files ${dashboard_files} ${CMAKE_CURRENT_BINARY_DIR}/chart.min.js)

# glibc's malloc page-faults on every large body.
add_library(tsugi_allocator OBJECT allocator.cpp)
target_link_libraries(tsugi_allocator PUBLIC PkgConfig::jemalloc)

add_executable(tsugi main.cpp)
set_target_properties(tsugi PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(tsugi PRIVATE tsugi::cli)
if(NOT TSUGI_SANITIZE)
  target_link_libraries(tsugi PRIVATE tsugi_allocator)
endif()
