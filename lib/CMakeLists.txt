# librankrun. Each folder under src/ is compiled once, for the shared library, the static one and the launcher.

file(GLOB sources CONFIGURE_DEPENDS src/*/*.c)
set(system_libraries pthread ${CMAKE_DL_LIBS} m)

add_library(rankrun_objects OBJECT ${sources})
target_include_directories(rankrun_objects PUBLIC include src)
target_link_libraries(rankrun_objects PUBLIC deps::jansson ${system_libraries})
set_source_files_properties(src/base/version.c PROPERTIES
                            COMPILE_DEFINITIONS RANKRUN_VERSION_STRING="${PROJECT_VERSION}")

# The library with its internal functions, for the launcher, the Python extension and the tests. Not installed.
add_library(rankrun_internal STATIC)
target_link_libraries(rankrun_internal PUBLIC rankrun_objects)

add_library(rankrun SHARED $<TARGET_OBJECTS:rankrun_objects>)
target_link_libraries(rankrun PRIVATE deps::jansson ${system_libraries})
# It is never unloaded: fork handlers and a signal handler point into it.
target_link_options(rankrun PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/cmake/exports.map"
                                    "LINKER:-z,nodelete")
set_target_properties(rankrun PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

# The static library is one object whose internal symbols are local, so that they cannot clash with a program's.
add_custom_command(
  OUTPUT rankrun.o
  COMMAND ${CMAKE_LINKER} -r -o rankrun.o $<TARGET_OBJECTS:rankrun_objects>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden rankrun.o
  DEPENDS rankrun_objects $<TARGET_OBJECTS:rankrun_objects>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(rankrun_static STATIC rankrun.o)
target_link_libraries(rankrun_static INTERFACE "${JANSSON_LIBRARY}" ${system_libraries})
set_target_properties(rankrun_static PROPERTIES OUTPUT_NAME rankrun EXPORT_NAME static LINKER_LANGUAGE C)

foreach(target rankrun rankrun_static)
  target_include_directories(${target} INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
                                                 "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
endforeach()
add_library(rankrun::rankrun ALIAS rankrun)
add_library(rankrun::static ALIAS rankrun_static)

# Parts that need more than their sources compiled say so in their own folder.
file(GLOB parts CONFIGURE_DEPENDS src/*/CMakeLists.txt python/CMakeLists.txt)
foreach(part ${parts})
  get_filename_component(folder "${part}" DIRECTORY)
  add_subdirectory("${folder}")
endforeach()

include(CMakePackageConfigHelpers)
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/rankrun")
file(RELATIVE_PATH PREFIX_FROM_PKGCONFIG "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
file(RELATIVE_PATH INCLUDES_FROM_PKGCONFIG "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/rankrun.pc.in rankrun.pc @ONLY)
write_basic_package_version_file(rankrunConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS rankrun rankrun_static EXPORT rankrun)
install(FILES include/rankrun.h TYPE INCLUDE)
install(EXPORT rankrun NAMESPACE rankrun:: FILE rankrunConfig.cmake DESTINATION "${package_dir}")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/rankrunConfigVersion.cmake" DESTINATION "${package_dir}")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/rankrun.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
