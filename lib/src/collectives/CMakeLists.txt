# The compiler flags of the reduction kernels, and a plug-in for each MPI that is installed.

# The kernels are vectorised in every type of build, so that the tests run the code that users do.
function(kernel_options source)
  set_property(SOURCE ${source} TARGET_DIRECTORY rankrun_objects PROPERTY COMPILE_OPTIONS
               -O3 -fopenmp-simd -fno-fast-math -fno-trapping-math ${ARGN})
endfunction()

kernel_options(kernels.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  kernel_options(kernels_avx2.c -mavx2 -mf16c)
  kernel_options(kernels_avx512.c -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c -mprefer-vector-width=512)
endif()
