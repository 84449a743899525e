# GPU support needs the CUDA toolkit's headers, and nothing else of it: the runtime is loaded when a job needs it.

set(RANKRUN_CUDA AUTO CACHE STRING "Build with GPU support: ON, OFF, or AUTO for wherever the toolkit is")
set(RANKRUN_HAS_CUDA OFF CACHE INTERNAL "")
if(NOT RANKRUN_CUDA)
  return()
endif()

find_path(CUDA_INCLUDE_DIR cuda_runtime_api.h
          HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
          PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES include)
set(version 0)
if(CUDA_INCLUDE_DIR AND EXISTS "${CUDA_INCLUDE_DIR}/cuda.h" AND EXISTS "${CUDA_INCLUDE_DIR}/crt/host_defines.h")
  file(STRINGS "${CUDA_INCLUDE_DIR}/cuda_runtime_api.h" definition REGEX "define +CUDART_VERSION +[0-9]+")
  string(REGEX MATCH "[0-9]+" version "${definition}")
endif()
if(version LESS 12000)
  set(advice "The headers of CUDA 12 or later are missing. Install the toolkit, or set CUDAToolkit_ROOT.")
  if(RANKRUN_CUDA STREQUAL "AUTO")
    message(STATUS "Building without GPU support. ${advice}")
  else()
    message(SEND_ERROR "${advice}")
  endif()
  return()
endif()

set(RANKRUN_HAS_CUDA ON CACHE INTERNAL "")
file(GLOB sources CONFIGURE_DEPENDS toolkit/*.c)
target_sources(rankrun_objects PRIVATE ${sources})
target_include_directories(rankrun_objects SYSTEM PRIVATE "${CUDA_INCLUDE_DIR}")
target_compile_definitions(rankrun_objects PRIVATE RANKRUN_HAS_CUDA)
