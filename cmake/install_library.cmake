# The component `library`: tsugi::recovery and what it links, for find_package(tsugi).
include(CMakePackageConfigHelpers)

block()
  set(component COMPONENT library)
  if(NOT PROJECT_IS_TOP_LEVEL)
    # A project that embeds tsugi installs it only by naming the component.
    list(APPEND component EXCLUDE_FROM_ALL)
  endif()
  set(headers ${CMAKE_INSTALL_INCLUDEDIR}/tsugi)
  set(package ${CMAKE_INSTALL_LIBDIR}/cmake/tsugi)

  foreach(directory core json dialect recovery)
    set_target_properties(tsugi_${directory} PROPERTIES EXPORT_NAME ${directory})
    install(TARGETS tsugi_${directory} EXPORT tsugi ARCHIVE ${component} INCLUDES DESTINATION ${headers})
    install(DIRECTORY src/${directory} DESTINATION ${headers} ${component} FILES_MATCHING PATTERN *.hpp)
  endforeach()

  set(version_file ${PROJECT_BINARY_DIR}/tsugi-config-version.cmake)
  write_basic_package_version_file(${version_file} COMPATIBILITY SameMinorVersion)
  install(EXPORT tsugi NAMESPACE tsugi:: FILE tsugi-targets.cmake DESTINATION ${package} ${component})
  install(FILES cmake/tsugi-config.cmake ${version_file} DESTINATION ${package} ${component})
  install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} ${component})
endblock()
