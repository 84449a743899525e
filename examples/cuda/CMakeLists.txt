# The CUDA example, where there is a CUDA compiler.

if(NOT RANKRUN_HAS_CUDA)
  return()
endif()
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX} AND EXISTS "${CUDA_INCLUDE_DIR}/../bin/nvcc")
  get_filename_component(nvcc "${CUDA_INCLUDE_DIR}/../bin/nvcc" ABSOLUTE)
  set(ENV{CUDACXX} "${nvcc}")
endif()
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "Leaving out the CUDA example, which needs nvcc and a C++ compiler")
  return()
endif()

# Machine code for Turing, and PTX that the driver compiles for every later GPU.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75)
endif()
enable_language(CUDA)

# nvcc only compiles, so that the program is linked as the others are, sanitizers included.
add_library(example_kernels OBJECT kernels.cu)
target_include_directories(example_kernels PRIVATE .. "${PROJECT_SOURCE_DIR}/lib/include")
set_target_properties(example_kernels PROPERTIES CUDA_RUNTIME_LIBRARY None)

find_library(CUDA_STATIC_RUNTIME cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
add_executable(bytelm_cuda bytelm_cuda.c $<TARGET_OBJECTS:example_kernels>)
target_include_directories(bytelm_cuda PRIVATE ..)
target_include_directories(bytelm_cuda SYSTEM PRIVATE "${CUDA_INCLUDE_DIR}")
target_link_libraries(bytelm_cuda PRIVATE example_network "${CUDA_STATIC_RUNTIME}" stdc++ pthread rt ${CMAKE_DL_LIBS})
set_target_properties(bytelm_cuda PROPERTIES LINKER_LANGUAGE C)
