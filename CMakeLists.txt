cmake_minimum_required(VERSION 3.22)
project(rankrun VERSION 0.1.0 DESCRIPTION "A launcher for multi-process training" LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The type of build" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

include(GNUInstallDirs)
include(lib/cmake/Dependencies.cmake)

option(RANKRUN_EXAMPLES "Build the examples" ON)
option(RANKRUN_TESTS "Build the tests" ${CHECK_FOUND})
option(RANKRUN_WERROR "Treat warnings as errors" OFF)
set(RANKRUN_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize= takes them")

add_compile_definitions(_GNU_SOURCE)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wconversion;-Wshadow;-Wmissing-prototypes>"
                    "$<$<AND:$<COMPILE_LANGUAGE:C>,$<BOOL:${RANKRUN_WERROR}>>:-Werror>")
if(RANKRUN_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C>:-fsanitize=${RANKRUN_SANITIZE};-fno-sanitize-recover=all;-fno-omit-frame-pointer>")
  add_link_options("-fsanitize=${RANKRUN_SANITIZE}")
endif()

add_subdirectory(lib)
add_subdirectory(launcher)
if(RANKRUN_EXAMPLES OR RANKRUN_TESTS)
  add_subdirectory(examples)
endif()
if(RANKRUN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
