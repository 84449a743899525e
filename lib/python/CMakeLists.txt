# The Python extension, and what else goes into a wheel. pyproject.toml turns it on.

option(RANKRUN_PYTHON "Build the Python extension" OFF)
if(NOT RANKRUN_PYTHON)
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
add_library(rankrun_python MODULE ${sources})
target_compile_definitions(rankrun_python PRIVATE Py_LIMITED_API=0x030A0000)
target_link_libraries(rankrun_python PRIVATE rankrun_internal Python::Module)
# Its copy of the library stays its own, whatever else the process loads.
target_link_options(rankrun_python PRIVATE "LINKER:--exclude-libs,ALL")
set_target_properties(rankrun_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so)

# Every Python of a job loads this one, so it links nothing of the library's.
add_library(rankrun_startup MODULE _rankrun_startup/_signal_handler.c)
target_compile_definitions(rankrun_startup PRIVATE Py_LIMITED_API=0x030A0000)
target_include_directories(rankrun_startup PRIVATE "${PROJECT_SOURCE_DIR}/lib/src")
target_link_libraries(rankrun_startup PRIVATE Python::Module ${CMAKE_DL_LIBS})
set_target_properties(rankrun_startup PROPERTIES PREFIX "" OUTPUT_NAME _signal_handler SUFFIX .abi3.so)

if(NOT SKBUILD)
  return()
endif()

# A wheel is carried to other machines, so its command takes in each library of which this one has a static build.
set(is_program "$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>")
foreach(name inih jansson numa z)
  find_library(${name}_archive lib${name}.a)
  if(${name}_archive)
    set(options "LINKER:--whole-archive,${${name}_archive},--no-whole-archive,--as-needed")
    target_link_options(rankrun_internal INTERFACE "$<${is_program}:${options}>")
  else()
    message(STATUS "There is no lib${name}.a, so the wheel will need lib${name}.so where it is installed")
  endif()
endforeach()

# Those static builds cannot go into a shared object, so the extension has Jansson beside it.
file(REAL_PATH "${JANSSON_LIBRARY}" jansson_file)
if(jansson_file MATCHES "(libjansson\\.so\\.[0-9]+)")
  install(FILES "${jansson_file}" RENAME ${CMAKE_MATCH_1} DESTINATION rankrun COMPONENT python)
  set_target_properties(rankrun_python PROPERTIES INSTALL_RPATH "$ORIGIN")
endif()

install(TARGETS rankrun_python DESTINATION rankrun COMPONENT python)
install(TARGETS rankrun_startup DESTINATION _rankrun_startup COMPONENT python)
install(FILES rankrun.pth DESTINATION . COMPONENT python)

# One copy is the command. The other is for rankrun.spawn, which cannot know where an installer put the first.
foreach(folder "${SKBUILD_SCRIPTS_DIR}" rankrun)
  install(PROGRAMS "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/rankrun" DESTINATION "${folder}" COMPONENT python)
endforeach()

# Installers rewrite this first line to name their interpreter, and the command reads it from there.
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/.rankrun-python"
     "#!python\n# The rankrun command runs Python programs with the interpreter named above.\n")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/.rankrun-python" DESTINATION "${SKBUILD_SCRIPTS_DIR}" COMPONENT python)

install(FILES "${PROJECT_SOURCE_DIR}/docs/rankrun.1" DESTINATION "${SKBUILD_DATA_DIR}/share/man/man1" COMPONENT python)
install(FILES "${PROJECT_SOURCE_DIR}/docs/rankrun.bash" RENAME rankrun
        DESTINATION "${SKBUILD_DATA_DIR}/share/bash-completion/completions" COMPONENT python)
