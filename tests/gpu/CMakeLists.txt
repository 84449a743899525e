# One suite, run twice: on the stand-in (label cuda), and on the real runtime (label gpu), where it skips without a GPU.

rankrun_test_program(absent absent_test.c "${PROJECT_SOURCE_DIR}/lib/src/cuda/absent.c")
rankrun_test(${absent} COMMAND ${absent} LABELS cuda)
if(NOT RANKRUN_HAS_CUDA)
  return()
endif()

include_directories(SYSTEM "${CUDA_INCLUDE_DIR}")
find_library(CUDA_RUNTIME NAMES cudart libcudart.so.13 libcudart.so.12
             HINTS "${CUDA_INCLUDE_DIR}/../lib64" "${CUDA_INCLUDE_DIR}/../lib")

# It is the driver too, and has the driver's name, by which a process is asked whether it has initialised CUDA.
file(GLOB sources CONFIGURE_DEPENDS standin/*.c)
add_library(cuda_standin MODULE ${sources})
target_link_libraries(cuda_standin PRIVATE pthread ${CMAKE_DL_LIBS})
target_link_options(cuda_standin PRIVATE "LINKER:-soname,libcuda.so.1" "LINKER:-Bsymbolic")
add_library(nvml_standin MODULE standin/nvml/nvml.c standin/files.c standin/machine.c)
set_target_properties(nvml_standin PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
                                              LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/nvml_standin")
add_dependencies(cuda_standin nvml_standin)
set(on_standin "RANKRUN_CUDART=$<TARGET_FILE:cuda_standin>")
# The driver maps memory where AddressSanitizer would otherwise forbid it.
set(on_gpu "RANKRUN_CUDART=${CUDA_RUNTIME}" ASAN_OPTIONS=protect_shadow_gap=0)

add_library(gpu_probe STATIC probe.c)
target_link_libraries(gpu_probe PRIVATE ${CMAKE_DL_LIBS})
add_library(gpu_testbed STATIC jobs.c testbed.c)
target_link_libraries(gpu_testbed PUBLIC gpu_probe test_support)
add_dependencies(gpu_testbed cuda_standin)

# Further arguments are start methods, each of which gets a run. Tests on a real GPU measure its free memory.
function(gpu_suite source)
  rankrun_test_program(program ${source})
  target_link_libraries(${program} PRIVATE gpu_testbed)
  set(methods ${ARGN})
  if(NOT methods)
    set(methods spawn)
  endif()
  foreach(method ${methods})
    set(name ${program})
    if(ARGN)
      set(name ${program}.${method})
    endif()
    rankrun_test(${name}.standin COMMAND ${program} LABELS cuda ENVIRONMENT ${on_standin} TEST_START_METHOD=${method})
    rankrun_test(${name}.real COMMAND ${program} LABELS gpu ENVIRONMENT ${on_gpu} TEST_START_METHOD=${method})
    set_tests_properties(${name}.real PROPERTIES RESOURCE_LOCK gpu)
  endforeach()
endfunction()

gpu_suite(backend_test.c)
gpu_suite(doctor_test.c)
gpu_suite(handles_test.c)

add_executable(gpu_rank rank.c older_library.c)
target_include_directories(gpu_rank PRIVATE "${PROJECT_SOURCE_DIR}/lib/src")
target_link_libraries(gpu_rank PRIVATE gpu_probe rankrun::rankrun)
gpu_suite(job_test.c spawn fork forkserver)
gpu_suite(upload_test.c)
add_dependencies(gpu_testbed gpu_rank rankrun_command)

# What pack_kit.sh packs.
add_custom_target(gpu_kit_programs)
add_dependencies(gpu_kit_programs gpu_backend_test gpu_doctor_test gpu_handles_test gpu_job_test gpu_upload_test)
if(TARGET bytelm_cuda)
  add_dependencies(gpu_kit_programs bytelm bytelm_cuda)
endif()

rankrun_test_program(runtime runtime_test.c)
target_link_libraries(${runtime} PRIVATE gpu_testbed)
target_compile_definitions(${runtime} PRIVATE REAL_RUNTIME="${CUDA_RUNTIME}")
rankrun_test(${runtime} COMMAND ${runtime} LABELS cuda ENVIRONMENT ${on_standin})
